"""The descriptions of the hyperparameters, which the estimators and the flags share."""

PARAMETERS = """
    Parameters
    ----------
    n_factors : int
        k, the length of each factor vector.
    solver : "sgd", "als" or "gibbs"
        How FM and FFM learn. "als" needs no learning rate. "gibbs" needs no λ either: it samples
        from the posterior, and predicts by the mean of its draws.
    n_draws : int or "auto"
        How many draws "gibbs" keeps. "auto" is all but the first 5%, and at most 100.
    optimizer : "adagrad", "adam" or "sgd"
        For SGD. Each takes one step for each row. Only "sgd" is sensitive to the scale of the data.
    learning_rate : float or "auto"
    max_epochs : int
        The most passes over the data in one `fit`. Gibbs sampling makes them all.
    l2_linear, l2_factors : float or "auto"
        λ for w and V: each step adds ½λ‖θ‖² of the row's own parameters to its loss.
        "auto" gives each feature a λ of its own, which is larger the rarer the feature is,
        and relaxes V's from epoch to epoch.
    init_std : float or "auto"
        The standard deviation of V's random initialization.
    fit_intercept, fit_linear : bool
        Whether to learn w0 and w. Otherwise they stay as they are, which is 0 in a new model.
    linear_only : list, optional
        Columns to keep out of the interactions: a table's names, or a matrix's numbers.
    normalize : bool
        Scale each row to unit length, in training and in prediction.
    shuffle : bool
        Visit the rows in a new order in each epoch.
    early_stopping : bool
        Stop when `metric` has not improved for `patience` epochs, and restore the best epoch.
        With l2_factors="auto", keep the linear baseline if it validates as well.
    validation_fraction : float
        The share of rows in the validation set, when `fit` gets no `eval_set`.
    hold_out : "random" or "last"
        Which rows those are. For a log in time order, "last" tells how later rows will fare.
    refit : bool or "auto"
        After early stopping, train a new model on the validation set too. "auto" does
        so unless that is an `eval_set`, or `warm_start` is on.
    patience : int
    metric : str, optional
        "log_loss" (the default), "auc" or "accuracy" for a classifier; "rmse" (the default)
        or "mae" for a regressor, whose default with the Poisson loss is "deviance".
    warm_start : bool
        Let `fit` continue from the fitted model, or finish the fit of a checkpoint.
    encoder : Encoder, optional
        How to read a table. It is copied, and fitted unless it already is.
    backend : "numba" or "numpy"
        The compiled kernels, or the far slower reference. Both train the same model.
    dtype : "float32" or "float64"
    n_jobs : int
        Threads, or -1 for one on each core. With more than 1, training is not repeatable.
    random_state : int, optional
    verbose : bool
        Report progress on stderr."""
CLASS_WEIGHT = """
    class_weight : dict or "balanced", optional
        Multiplies the loss of each class, in validation too. It shifts the probabilities."""
LOSS = """
    loss : "squared" or "poisson"
        "poisson" is for counts: the score is the log of their mean, so none is negative."""
FIELDS = """
    fields : list, optional
        The field of each column of a matrix, as numbers from 0 or as names. Tables and libffm
        files bring their own. Without it, each column is a field."""
