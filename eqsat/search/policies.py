"""The schedule of the built-in rules."""

from __future__ import annotations

import math

from eqsat.search import algebra_hints, conv_hints, hints
from eqsat.search.schedule import Phase, Policy

_GROUPINGS = 6  # of a chain of constants
_WEIGHTINGS = 3  # each is a copy of the weights if it is picked


def _exploring(
    forms: float = 8, generations: float = math.inf, hint: hints.Hint | None = None, depth: float = math.inf
) -> Policy:
    return Policy(Phase.EXPLORE, forms, generations, depth, gated=True, hint=hint)


def _spelling(hint: hints.Hint, forms: int = 4, generations: int = 1) -> Policy:
    return Policy(Phase.SPELL, forms, generations, hint=hint)


def _final(hint: hints.Hint) -> Policy:
    """For a spelling with many new values, each of which the exploring rules would only copy."""
    return Policy(Phase.SPELL, forms=1, hint=hint, final=True)


_RULES_BY_POLICY: dict[Policy, str] = {
    Policy(Phase.NORMALIZE): """
        drop_zero drop_float_zero drop_one cancel_negations drop_rounding_of_whole drop_abs_of_positive
        share_commuted bias_add_as_add subtract_as_add divide_as_multiply square_as_multiply
        reciprocal_root drop_cast_to_same_dtype concretize_cast_like collapse_lossless_cast
        collapse_cast_through_integer collapse_wrapping_casts truncate_once drop_clip_within_range merge_clips
        clip_as_relu drop_extreme_within_range extreme_as_clip extreme_with_zero_as_clip fold_constants
        fold_known_value fold_static_shape concretize_full_like use_scalar_for_fill
        canonical_transform transform_as_reshape stored_statistic batch_norm_as_scale_and_shift
        drop_inference_dropout pad_into_conv pad_into_quantized_conv pad_into_average_pool
        lowest_pad_into_max_pool index_without_dequantize canonical_reshape
        drop_move_that_keeps_size drop_whole_slice drop_empty_pad drop_reduction_of_one
        concretize_broadcast_to_like concretize_slice_like split_as_slice field_of_tuple
        drop_nan_guard recognize_hard_swish recognize_sigmoid absorb_gamma absorb_beta
    """,
    Policy(
        Phase.NORMALIZE, forms=2
    ): "recognize_shifted_ramp recognize_hard_sigmoid recognize_gelu recognize_norm",
    Policy(Phase.NORMALIZE, forms=2 * hints.MAX_LAYOUTS): "compose_transforms",
    # Clean-ups
    Policy(Phase.NORMALIZE, tidies=True): """
        compose_reshapes reshape_into_reduction reshape_into_indices imply_leading_axes broadcast_implicitly
        compose_slices slice_of_concatenate trim_concatenate join_adjacent_slices slice_of_pad merge_pads
        drop_decided_select swap_negated_select drop_repeated_condition negate_comparison
    """,
    Policy(Phase.NORMALIZE): "take_as_slice scatter_as_concatenate repeat_as_broadcast einsum_of_one_operand",
    Policy(
        Phase.NORMALIZE, forms=3, tidies=True
    ): "einsum_as_product transpose_into_einsum transpose_of_einsum",
    Policy(Phase.NORMALIZE, forms=1, tidies=True, hint=hints.is_outermost_join): "flatten_concatenate",
    Policy(forms=3, tidies=True, hint=hints.reaches_constants): "reshape_before_compute",
    Policy(forms=1, depth=0, tidies=True): "stack_by_one_reshape",
    Policy(forms=1, depth=1, tidies=True, hint=hints.has_a_few_slices): "slices_as_split",
    # Casts, clips and quantization
    _exploring(forms=16): """
        move_before_cast join_before_cast cast_before_move pad_before_cast cast_before_pad clip_before_cast
        cast_before_clip select_before_cast extreme_before_cast cast_before_select clip_before_move
        move_before_dequantize quantize_before_move select_before_dequantize
    """,
    Policy(forms=1, generations=1, hint=hints.stores_narrower(zero_sign=True)): "narrow narrow_constant",
    Policy(forms=1, generations=1, hint=hints.stores_narrower(zero_sign=False)): "narrow_whole_floats",
    # Layouts
    _exploring(
        hints.MAX_LAYOUTS, hint=hints.moves_data, depth=1
    ): "sink_transform sink_transform_through_sum",
    _exploring(hints.MAX_LAYOUTS, hint=hints.moves_data, depth=0): "sink_transform_through_squeeze",
    _exploring(hint=hints.few_layouts, depth=2): "hoist_transform hoist_transform_through_sum",
    _exploring(2, hint=hints.moves_data, depth=1): "compute_before_reshape sum_before_reshape",
    _exploring(1, hint=hints.moves_data, depth=0): "transpose_before_reshape",
    Policy(forms=2, hint=algebra_hints.is_a_result): "reshape_before_transpose",
    _exploring(): "prelu_as_select",
    # Scales and shifts
    _exploring(_GROUPINGS, hint=hints.reaches_furthest): """
        combine_integer_constants combine_shifts combine_scales scale_before_shift
    """,
    _exploring(_WEIGHTINGS, hint=hints.scales): "fold_scale_after_weights fold_scale_after_bias",
    _exploring(_WEIGHTINGS, hint=hints.is_last_scale): "fold_scale_before_weights",
    _exploring(_WEIGHTINGS, hint=hints.shift_cannot_fold): "fold_scale_past_shift",
    _exploring(_WEIGHTINGS, hint=hints.shift_can_go): "fold_shift_before_weights",
    _exploring(2, hint=hints.has_one_reader("node")): "scale_before_activation",
    _exploring(2): "scale_after_activation",
    _exploring(2, hint=hints.both_paths_have_weights): "scale_both_paths",
    _exploring(2): "scale_after_gate center_before_scaling",
    _exploring(2, hint=hints.gate_is_small): "factor_gated_sum",
    # The general algebra
    Policy(forms=3, hint=algebra_hints.reads_a_part): " ".join(algebra_hints.SELECTING),
    Policy(forms=2, gated=True, worst=1, hint=algebra_hints.enlarges): "enlarge_late enlarge_after_sum",
    Policy(
        Phase.REGROUP, 6, generations=3, settles=True, hint=algebra_hints.is_no_respelling
    ): "regroup_contraction",
    Policy(forms=2): "factor_common_operand",
    Policy(forms=2, generations=1, hint=algebra_hints.is_no_contraction): "sum_before_linear",
    Policy(forms=1, hint=algebra_hints.downsizes): "downsize_as_selection",
    Policy(forms=3, hint=algebra_hints.scales_at_run_time): "scale_smaller_operand scale_smaller_result",
    Policy(forms=1, hint=algebra_hints.joins_an_enlargement): "split_product_of_concatenate",
    Policy(forms=1, hint=algebra_hints.sums_tables): "distribute_product",
    Policy(forms=4): "gemm_as_product rank_before_rising top_k_before_rising compare_before_rising",
    Policy(Phase.REGROUP, 2, generations=1, hint=algebra_hints.is_no_respelling): "fold_distant_bias",
    Policy(Phase.REGROUP, 2, generations=1, hint=algebra_hints.is_no_respelling): "drop_key_bias",
    # Other ways to the same value
    Policy(forms=2): "decompose_norm decompose_batch_norm",
    _exploring(hint=hints.selection_shrinks): """
        select_before_rising select_before_valley select_before_spelled_gelu
    """,
    Policy(forms=2, generations=1, hint=conv_hints.is_no_merger): "merge_siblings",
    Policy(forms=1): "tabulate extend_table",
    # Convolutional networks
    Policy(forms=1, generations=1, hint=conv_hints.merger_saves_work): "merge_linear_paths",
    _exploring(2, hint=conv_hints.pool_shrinks): "average_before_pointwise_conv",
    _exploring(2, hint=conv_hints.conv_shrinks): "pointwise_conv_before_average",
    _exploring(2, hint=conv_hints.shifts_a_conv): "average_before_shift",
    _exploring(2, hint=conv_hints.joins_a_conv): "affine_before_average",
    _exploring(2): "add_before_resize",
    Policy(forms=1, generations=1, hint=conv_hints.has_resized_part): "convolve_resized_parts_apart",
    _exploring(2, hint=conv_hints.parts_are_convs): "compute_before_joining_channels",
    Policy(forms=1, hint=conv_hints.has_large_reach): "drop_taps_on_padding",
    Policy(forms=1, generations=1, hint=conv_hints.shift_parts_a_merger): "convolve_shift_apart",
    Policy(forms=1): "transposed_conv_by_phases convolve_before_repeating",
    Policy(forms=2): "compute_before_interleaving pointwise_conv_before_interleaving",
    # A runtime's kernels
    _final(conv_hints.blocks_are_broken): "fill_blocks",
    _final(conv_hints.is_shuffled): "join_shuffled_slices",
    _spelling(conv_hints.has_narrow_groups, 1): "join_narrow_groups",
    Policy(Phase.SPELL, 3, generations=1, hint=conv_hints.is_wide, final=True): "winograd_rows",
    Policy(Phase.SPELL, 2, final=True): "interleave_by_transposes",
    _final(conv_hints.is_mostly_border): "convolve_columns_apart",
    _spelling(conv_hints.is_tall, 1): "resize_in_bands",
    _spelling(conv_hints.comes_from_blocks, 1): "mean_as_global_pool average_pool_as_depthwise",
    _spelling(conv_hints.gates_blocks, 1): "enlarge_gate",
    _spelling(conv_hints.weights_are_smaller, 1): "gate_into_weights split_attention_into_weights",
    _spelling(conv_hints.interpolates, 1): "resize_as_products",
    _spelling(conv_hints.has_large_patches, 1): "patches_as_product",
    _spelling(conv_hints.softmax_is_short, 1): "spell_out_softmax",
    _spelling(conv_hints.sums_a_short_softmax, 1): "weigh_before_normalizing expect_before_normalizing",
    _spelling(hints.has_window_and_few_filters): "conv1d_as_conv2d",
    _spelling(hints.leaves_lanes_idle, generations=2): "split_window",  # once along each axis
    _spelling(hints.leaves_lanes_idle, 2): "pack_columns",
    _spelling(hints.joins_a_few, 1): "split_conv_of_concatenate",
    _spelling(hints.lies_between_convolutions, 2): "affine_as_depthwise",
    _spelling(hints.is_lone_scale_or_shift, 1): "scale_or_shift_as_depthwise",
    _spelling(hints.activates_a_sum): "activation_in_depthwise",
    Policy(Phase.SPELL, 2, 1, settles=True, hint=hints.is_skip_connection): "sum_at_higher_rank",
    _spelling(hints.has_no_gelu, 1): "gelu_as_fused",
    _spelling(hints.is_averaged, 1): "square_as_power",
    Policy(Phase.SPELL, 2, 1, settles=True, hint=algebra_hints.flattening_pays): "flatten_rows",
    Policy(Phase.SPELL, 1, 1, settles=True, hint=algebra_hints.moves_long_runs): "moves_as_gather",
    Policy(Phase.SPELL, 6, 1, settles=True): "fuse_attention fuse_multi_head_attention",
    _spelling(hints.sums_long_runs): "sum_as_product",
    _spelling(hints.broadcasts_in_short_runs): "widen_constant",
}

POLICIES = {name: policy for policy, names in _RULES_BY_POLICY.items() for name in names.split()}
