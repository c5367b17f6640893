"""The two promises, held against the real release, which `./dev test` installs."""
