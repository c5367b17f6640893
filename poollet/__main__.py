from poollet.cli import main

main()
