import numpy as np
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import check_is_fitted

from tsad_jax import Detector


def test_check_is_fitted(pump):
    with pytest.raises(NotFittedError):
        check_is_fitted(Detector("pca"))
    check_is_fitted(Detector("pca").fit(pump()[:1000]))


def test_a_pipeline_and_a_grid_search(pump):
    plant, labels = pump(), (np.arange(2000) >= 1700) & (np.arange(2000) < 1740)
    pipeline = make_pipeline(StandardScaler(), Detector("pca"))
    assert pipeline.fit(plant[:1000]).predict(plant)[labels].all()
    assert pipeline.fit_predict(plant).shape == pipeline.decision_function(plant).shape == (2000,)
    assert "Detector" in pipeline._repr_html_()

    split = [(np.arange(1000), np.arange(1000, 2000))]
    for model, name in ((pipeline, "detector__method"), (Detector(), "method")):
        for scoring in ("average_precision", "roc_auc", "f1", None):
            grid = {name: ["random", "pca"]}
            search = GridSearchCV(model, grid, scoring=scoring, cv=split, error_score="raise")
            assert search.fit(plant, labels).best_params_ == {name: "pca"}
            assert search.best_score_ > 0.9
    search = GridSearchCV(Detector("pca"), {"settings__variance": [0.5]}, cv=split).fit(
        plant, labels
    )
    assert search.best_estimator_.config_.variance == 0.5
