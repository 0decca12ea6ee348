import numpy as np
import pytest
import torch
from scipy.optimize import approx_fprime
from scipy.special import logsumexp
from scipy.stats import norm
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import normalize

from capdet_d2.config_files import load_config
from capdet_d2.errors import CapdetError
from capdet_d2.priors.regions import Regions, class_view, pool
from capdet_d2.priors.settings import TEXT_FEATURES
from capdet_d2.priors.text_features import fisher_vector, text_features


@pytest.mark.parametrize("seed", range(3))
def test_a_fisher_vector_is_the_whitened_gradient_of_the_log_likelihood(seed):
    rng = np.random.default_rng(seed)
    mixture = GaussianMixture(3, covariance_type="diag", random_state=0).fit(rng.normal(size=(60, 2)))
    words, deviations, weights = rng.normal(size=(5, 2)), np.sqrt(mixture.covariances_), mixture.weights_[:, None]

    def log_likelihood(parameters):
        by_cluster = norm.logpdf(words[:, None], *parameters.reshape(2, 3, 2)).sum(2)
        return logsumexp(by_cluster, axis=1, b=mixture.weights_).mean()

    gradient = approx_fprime(np.ravel([mixture.means_, deviations]), log_likelihood)
    whitening = np.ravel([deviations / np.sqrt(weights), deviations / np.sqrt(2 * weights)])
    assert fisher_vector(words, mixture) == pytest.approx(gradient * whitening, abs=1e-5)
    assert not fisher_vector(words[:0], mixture).any()


@pytest.mark.parametrize("kind", TEXT_FEATURES)
def test_captions_of_like_things_get_like_features(kind):
    captions = [["brown dog barking"], ["brown puppy barking"], ["city bus stop"], ["city tram stop"], ["?"]]
    features = normalize(text_features(kind, captions, load_config().CAPDET.TRIPLET.WORD_VECTORS))
    assert np.argsort(-features @ features.T)[:4, 1].tolist() == [1, 0, 3, 2]


def test_text_features_explain_what_they_lack(word_vectors):
    with pytest.raises(CapdetError, match="two different words"):
        text_features("fisher", [["dog"], ["Dog"]], str(word_vectors))
    with pytest.raises(CapdetError, match="need a text model"):
        text_features("sentence", [["a dog"]], str(word_vectors))


def test_class_codes_do_not_collide():
    regions = {n: Regions(np.zeros((len(own), 4)), np.array(own, int)) for n, own in enumerate([[1, 2, 2], [3], []])}
    assert class_view(regions, 4).tolist() == [[0, 1, 1, 0], [0, 0, 0, 1], [0, 0, 0, 0]]


def test_the_region_view_is_the_mean_over_boxes_of_the_cells_they_cover():
    grid = torch.randn(4, 6, 3, generator=torch.Generator().manual_seed(0))
    boxes = np.array([[0, 0.5, 0.5, 1], [0.9, 0.1, 0.95, 0.15]])
    assert pool(grid, boxes) == pytest.approx(((grid[2:, :3].mean((0, 1)) + grid[0, 5]) / 2).numpy(), abs=1e-6)
    assert not pool(grid, boxes[:0]).any()
