"""MachineMigrations: `admission` starts one, the hosts do the work, and `progress` judges it."""
