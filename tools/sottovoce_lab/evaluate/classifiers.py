"""The disguised-speech paper's six classifiers. Their hyperparameters are fixed, so no test speaker influences them."""

from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from sottovoce.audio.samples import FloatArray
from sottovoce_lab.compute.cache import cached
from sottovoce_lab.export.tflite_builder import Array

CLASSIFIER_NAMES = "RF", "DT", "KNN", "NB", "SVM", "LDA"
TREE_COUNT = 300


def create_classifier(name: str) -> Any:
    """Returns an unfitted scikit-learn pipeline for one of CLASSIFIER_NAMES."""
    steps = {
        "RF": [RandomForestClassifier(TREE_COUNT, random_state=0)],
        "DT": [DecisionTreeClassifier(min_samples_leaf=5, random_state=0)],
        "KNN": [KNeighborsClassifier(5)],
        "NB": [GaussianNB()],
        "SVM": [SVC(kernel="linear", C=0.1)],
        # With more features than clips, PCA loses nothing and keeps the covariance matrix small.
        "LDA": [PCA(svd_solver="full"), LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.3)],
    }
    return make_pipeline(StandardScaler(), *steps[name])


@cached
def predict_held_out(
    name: str, training_rows: FloatArray, labels: Array, folds: Array, test_sets: list[FloatArray]
) -> list[Array]:
    """Cross-validates the classifier `name`, and returns the predicted labels for each of `test_sets`.

    `training_rows` and each test set have one row for each item of `labels` and `folds`. A test row is predicted by a
    classifier fitted to the training rows of the other folds.
    """
    predictions = [np.empty_like(labels) for _ in test_sets]
    for fold in np.unique(folds):
        classifier = create_classifier(name).fit(training_rows[folds != fold], labels[folds != fold])
        for predicted, test_rows in zip(predictions, test_sets, strict=True):
            predicted[folds == fold] = classifier.predict(test_rows[folds == fold])
    return predictions
