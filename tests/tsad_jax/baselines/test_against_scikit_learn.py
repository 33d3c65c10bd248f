import jax
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import StandardScaler

from tsad_jax.baselines import kda, pca


def scored(method, config, waves):
    """The method's scores, and the training and test rows, standardised in float64."""
    train, test = waves(400, 5), waves(100, 5, seed=1)
    state, _ = method.fit(jax.random.key(0), train, config)
    scale = StandardScaler().fit(train.astype(float)).transform
    return method.score(state, test, config), scale(train.astype(float)), scale(test.astype(float))


def test_pca_scores_the_squared_reconstruction_error(waves):
    found, train, test = scored(pca, pca.Config(variance=0.9), waves)
    model = PCA(0.9).fit(train)
    errors = test - model.inverse_transform(model.transform(test))
    np.testing.assert_allclose(found, (errors**2).sum(axis=1), rtol=1e-3)


def test_kda_scores_the_negative_logarithm_of_a_kernel_density(waves):
    found, *series = scored(kda, kda.Config(window=6, stride=4), waves)
    train, test = (sliding_window_view(x, 6, axis=0).reshape(len(x) - 5, -1) for x in series)
    variance = np.median(pdist(train[::4], "sqeuclidean"))
    density = rbf_kernel(test, train[::4], gamma=1 / (2 * variance)).mean(axis=1)
    np.testing.assert_allclose(found[5:], -np.log(density), rtol=1e-3)
