# MLflow, in a local database or on your tracking server (mlflow extra)
name: mlflow
