"""`paddle.distribution`: seeded draws, densities and their gradients."""

from cases.v2_functions import each

# As in `v2_functions`, and `D` is `paddle.distribution`.
BOTH = """
D.Normal(x, y.abs()).log_prob(v), D.Normal(x, y.abs()).entropy(), D.Normal(0.5, 2.0).probs(v), D.Normal(0, 1).entropy()
D.kl_divergence(D.Normal(x, y.abs()), D.Normal([0.0], [2.0])), D.Uniform(v - 2, v + 2).probs(x * 4)
D.Uniform(1, 3).entropy()
D.Categorical(x).entropy(), D.Categorical(x).kl_divergence(D.Categorical(y)), D.Categorical(x.abs()).log_prob(label)
D.Categorical(v.abs()).probs(label), D.Categorical(x.abs()).probs(label.unsqueeze(1))
D.Beta(x.abs(), y.abs()).log_prob(w(3, 4).abs()), D.Beta(x.abs(), y.abs()).entropy(), D.Beta(0.5, 2.0).variance
D.Dirichlet(x.abs()).entropy(), D.Dirichlet(x.abs()).variance, D.Dirichlet(v.abs()).log_prob(F.softmax(w(2, 4)))
D.kl_divergence(D.Dirichlet(x.abs()), D.Dirichlet(y.abs())), D.kl_divergence(D.Beta(0.5, 2.0), D.Beta(3.0, 1.5))
D.Multinomial(4, F.softmax(w(2, 3))).entropy(), D.Multinomial(4, F.softmax(w(3))).log_prob(label)
D.Independent(D.Normal(x, y.abs()), 1).log_prob(v), D.Independent(D.Normal(x, y.abs()), 1).event_shape
D.TransformedDistribution(D.Normal(w(4), w(4).abs()), [D.AffineTransform(v, v * 2), D.ExpTransform()]).log_prob(x.abs())
[(t.forward(x), t.forward_log_det_jacobian(x)) for t in (D.SigmoidTransform(), D.TanhTransform(), D.ExpTransform())]
[(t.inverse(t.forward(v)), t.forward_log_det_jacobian(v)) for t in (D.StickBreakingTransform(),)]
D.PowerTransform(w(1)).inverse_log_det_jacobian(w(3).abs()), D.ReshapeTransform((4,), (2, 2)).forward(x)
D.StackTransform([D.ExpTransform()] * 3).forward(x)
D.IndependentTransform(D.ExpTransform(), 1).forward_log_det_jacobian(x)
D.ChainTransform([D.TanhTransform(), D.StickBreakingTransform()]).forward_log_det_jacobian(w(2, 3))
""".strip().splitlines()

SEEDED = """
D.Normal(v, v.abs()).sample([2]), D.Normal(0, 2).sample([3]), D.Uniform([0, 1], [2, 4]).sample([3])
D.Categorical(x).sample([2, 5]), D.Categorical(v).sample([6]), D.Multinomial(5, w(2, 3).abs()).sample([2])
D.Dirichlet(w(2, 3).abs() * 3).sample([2]), D.Beta(0.5, 2.0).sample([4])
""".strip().splitlines()

LATER = """
[(d.log_prob(x), d.entropy(), d.cdf(x)) for d in (kind(v, v.abs() + 1) for kind in (D.Laplace, D.Cauchy, D.Gumbel))]
[D.kl_divergence(kind(v, v.abs()), kind(x, y.abs())) for kind in (D.Laplace, D.Cauchy, D.LogNormal)]
D.Laplace(v, v.abs()).icdf(x.abs()), D.Gumbel(1.0, 2.0).variance, D.LogNormal(v, v.abs()).log_prob(x.abs())
D.LogNormal(v, v.abs()).variance, D.Bernoulli(w(4).abs()).log_prob(w(4).abs().round()), D.Bernoulli(0.3).entropy()
D.Bernoulli(w(4).abs()).cdf(w(4) * 2), D.kl_divergence(D.Bernoulli(0.3), D.Bernoulli(0.6))
D.Geometric(v.abs()).entropy()
D.Geometric(0.3).pmf(2), D.Geometric(0.3).cdf(2), D.Geometric(0.3).kl_divergence(D.Geometric(0.5))
""".strip().splitlines()

CASES = each("2.3", BOTH + SEEDED, ["dirichlet"]) + each("2.6", BOTH + LATER)
