"""The estimators: hyperparameters, `fit` and the predictions. Import them from `handfm`."""
