// The operators under torch.ops.shallow_ext. Their fakes and derivatives are in shallow_ext/_ops/.
// Exported programs hold these schemas, so no name in them may change.
#include <torch/csrc/stable/library.h>

STABLE_TORCH_LIBRARY(shallow_ext, m) {
  // `distances` spares the work of finding the squared distances again. `wanted` has a bit for each
  // gradient in the order returned; the others come back with no elements.
  m.def("rbf(Tensor x, Tensor centers, Tensor sigmas, str kernel, Tensor? distances) -> Tensor");
  m.def(
      "rbf_backward(Tensor grad, Tensor x, Tensor centers, Tensor sigmas, str kernel, "
      "Tensor? distances, int wanted) -> (Tensor, Tensor, Tensor)");
  // CPU only. As `rbf_backward`, but of the activations' derivative along a tangent of the three
  // inputs, and then along each tangent of x that `more_x` stacks. That derivative is the fourth
  // result.
  m.def(
      "rbf_directional(Tensor grad, Tensor x, Tensor centers, Tensor sigmas, str kernel, "
      "Tensor? move_x, Tensor? move_centers, Tensor? move_sigmas, Tensor? more_x, int wanted) "
      "-> (Tensor, Tensor, Tensor, Tensor)");
  m.def("squared_distances(Tensor x, Tensor centers) -> Tensor");
  m.def(
      "squared_distances_backward(Tensor grad, Tensor x, Tensor centers, int wanted) "
      "-> (Tensor, Tensor)");
  m.def(
      "rbf_linear(Tensor x, Tensor centers, Tensor sigmas, Tensor weight, Tensor? bias, "
      "str kernel) -> Tensor");
  m.def(
      "rbf_linear_backward(Tensor grad, Tensor x, Tensor centers, Tensor sigmas, Tensor weight, "
      "str kernel, int wanted) -> (Tensor, Tensor, Tensor, Tensor)");

  // As `rbf_directional`, for a batch of output layers, on either device. `tangents_x` is (items,
  // rows, tangents, features). Returns the gradients in the five tensors before it, `grad`'s last.
  m.def(
      "rbf_linear_directional(Tensor grad, Tensor x, Tensor centers, Tensor sigmas, Tensor weight, "
      "Tensor tangents_x, Tensor? tangent_centers, Tensor? tangent_sigmas, str kernel, int wanted) "
      "-> (Tensor, Tensor, Tensor, Tensor, Tensor)");

  // Every tensor has the items along a first axis. `scales` holds a width for each centre, or the
  // diagonal or the whole of a lower triangle that whitens its differences. Returns the result,
  // (items, rows, columns), and each row's maximum and sum unless the reduction is "sum".
  m.def(
      "rbf_batch(Tensor x, Tensor centers, Tensor scales, Tensor? log_weights, Tensor? weight, "
      "Tensor? distances, str kernel, str reduction) -> (Tensor, Tensor, Tensor)");
  m.def(
      "rbf_batch_backward(Tensor grad, Tensor? out, Tensor maxima, Tensor sums, Tensor x, "
      "Tensor centers, Tensor scales, Tensor? log_weights, Tensor? weight, Tensor? distances, "
      "str kernel, str reduction, int wanted) -> (Tensor, Tensor, Tensor, Tensor, Tensor)");

  // CPU and float64 only. Adds featuresᵀ features to the upper triangle, and spoils the lower.
  m.def("add_gram(Tensor(a!) gram, Tensor features) -> ()");

  // With `offsets` and `items`, v holds the rated entries of compressed rows. Without `missing_as`,
  // nothing is missing and v may hold any real values.
  m.def(
      "gibbs(Tensor v, Tensor? offsets, Tensor? items, Tensor W, Tensor a, Tensor b, Tensor? U, "
      "Tensor key, Tensor? row_ids, int k, float? missing_as) -> (Tensor, Tensor, Tensor)");
  m.def(
      "sample_hidden(Tensor v, Tensor? offsets, Tensor? items, Tensor W, Tensor a, Tensor? U, "
      "Tensor key, Tensor? row_ids, float? missing_as) -> (Tensor, Tensor)");
  // CPU only. Compressed rows may hold any real values.
  m.def(
      "hidden_logits(Tensor v, Tensor? offsets, Tensor? items, Tensor W, Tensor a, Tensor? U, "
      "float? missing_as) -> Tensor");
  // CPU only, for a dense batch. Returns the gradients of W and of a.
  m.def(
      "hidden_logits_backward(Tensor grad, Tensor v, Tensor W, float? missing_as) "
      "-> (Tensor, Tensor)");
  m.def(
      "sample_visible(Tensor h, Tensor W, Tensor b, Tensor key, Tensor? row_ids) "
      "-> (Tensor, Tensor)");

  // Any kind of visible unit: it is Gaussian with a `sigma`, and categorical if `states` is not 1.
  // `W` has a column for each item and state, `a` one row or one for each, and `clamp` is shaped
  // like `v`. Missing entries feed nothing. Returns vk, ph0, phk and a draw from that. An `h` takes
  // the place of the first draw, and ph0 then has no elements.
  m.def(
      "unit_chain(Tensor v, Tensor? offsets, Tensor? items, Tensor? h, Tensor W, Tensor a, "
      "Tensor b, Tensor? sigma, Tensor? clamp, Tensor? beta, Tensor key, Tensor? row_ids, "
      "int states, int k, bool masked) -> (Tensor, Tensor, Tensor, Tensor)");

  // CPU only. `target` is contiguous.
  m.def("copy_transposed(Tensor(a!) target, Tensor source) -> ()");

  // `parameters` is [W, a, b] or [W, a, b, U]; `velocities` matches it or is empty. `stamps` is
  // each item's last_step.
  m.def(
      "catch_up(Tensor? items, Tensor(a!)[] parameters, Tensor(b!)[] velocities, "
      "Tensor(c!) stamps, int step, float momentum, float shrink) -> ()");
  m.def(
      "contrastive_update(Tensor v0, Tensor offsets, Tensor items, Tensor vk, Tensor ph0, "
      "Tensor phk, float missing_as, float rate, Tensor(a!)[] parameters, "
      "Tensor(b!)[] velocities, Tensor(c!)? stamps, int step, float momentum, float shrink) -> ()");
  // CPU only. `targets` is [W, a, b], or their velocities.
  m.def(
      "dense_update(Tensor v0, Tensor vk, Tensor ph0, Tensor phk, float? missing_as, float rate, "
      "Tensor(a!)[] targets) -> ()");
}
