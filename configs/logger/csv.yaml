# CSV files, one for each metric of each run
name: csv
