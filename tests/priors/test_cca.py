import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.cross_decomposition import CCA

from capdet_d2.errors import CapdetError
from capdet_d2.priors.cca import fit_cca


def related_views(seed, widths, rows=400):
    rng = np.random.default_rng(seed)
    shared = rng.normal(size=(rows, 3)) * [2, 0.8, 0.3]
    return [shared @ rng.normal(size=(3, width)) + rng.normal(5, 1, (rows, width)) for width in widths]


def projected(cca, views):
    return [(view - mean) @ own for view, mean, own in zip(views, cca.means, cca.directions, strict=True)]


def correlation(first, second):
    return np.corrcoef(first, second)[0, 1]


@pytest.mark.parametrize(("seed", "rows"), [(0, 400), (1, 400), (2, 9000)])
def test_two_views_agree_with_scikit_learns_iterative_solver(seed, rows):
    views = related_views(seed, (7, 5), rows)
    cca = fit_cca(views, 3, ridge=0)
    theirs = CCA(3, max_iter=10_000, tol=1e-14).fit_transform(*views)
    assert cca.correlations == pytest.approx(list(map(correlation, theirs[0].T, theirs[1].T)), abs=1e-6)
    for own, other in zip(projected(cca, views), theirs, strict=True):
        assert np.abs(list(map(correlation, own.T, other.T))) == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_three_views_agree_with_minimising_the_papers_distances_directly(seed):
    views = related_views(seed, (4, 3, 5))

    def project(weights):
        return [(view - view.mean(0)) @ own for view, own in zip(views, np.split(weights, [4, 7]), strict=True)]

    def distances(weights):
        a, b, c = project(weights)
        return ((a - b) ** 2 + (a - c) ** 2 + (b - c) ** 2).sum() / (a**2 + b**2 + c**2).sum()

    best = minimize(distances, np.ones(12), tol=1e-10)
    cca = fit_cca(views, 2, ridge=0)
    assert 2 - 2 * cca.correlations[0] == pytest.approx(best.fun, abs=1e-6)
    for own, other in zip(projected(cca, views), project(best.x), strict=True):
        assert abs(correlation(own[:, 0], other)) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_the_ridge_copes_with_few_rows_and_ignores_a_views_units(seed):
    first, second = related_views(seed, (20, 30), rows=8)
    correlations = fit_cca([first, second], 4, ridge=1).correlations
    assert (np.diff([1, *correlations, 0]) < 0).all()
    assert fit_cca([1000 * first - 3, second], 4, ridge=1).correlations == pytest.approx(correlations)


def test_normalising_scales_each_direction_by_its_eigenvalue():
    cca = fit_cca(related_views(0, (6, 6)), 3, ridge=0)
    scales = cca.projection(0, power=2)[0] / cca.directions[0][0]
    assert scales == pytest.approx(((1 + cca.correlations) / (1 + cca.correlations[0])) ** 2)


def test_a_constant_view_is_refused():
    with pytest.raises(CapdetError, match="view 2 is the same for all"):
        fit_cca([related_views(0, (4,))[0], np.ones((400, 3))], 2, ridge=1)
