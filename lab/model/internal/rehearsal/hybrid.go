package rehearsal

import "slices"

// Hybrid returns the same model in the architecture of Qwen 3.5: one recurrent layer, and one of
// attention. llama-server can resume such a model only at checkpoints. Checks of lab itself use it.
func Hybrid() []byte {
	const state, kernel = 8, 4
	about := append(properties("qwen35", 2), []property{
		{"qwen35.full_attention_interval", 2},
		{"qwen35.attention.head_count_kv", 1},
		{"qwen35.attention.key_length", width},
		{"qwen35.attention.value_length", width},
		{"qwen35.rope.dimension_count", width},
		{"qwen35.rope.dimension_sections", []int32{4, 2, 2, 0}},
		{"qwen35.ssm.conv_kernel", kernel},
		{"qwen35.ssm.inner_size", state},
		{"qwen35.ssm.state_size", state},
		{"qwen35.ssm.time_step_rank", 1},
		{"qwen35.ssm.group_count", 1},
	}...)
	recurrent := []tensor{
		zeros("blk.0.attn_qkv.weight", width, 3*state), zeros("blk.0.attn_gate.weight", width, state),
		zeros("blk.0.ssm_conv1d.weight", kernel, 3*state), zeros("blk.0.ssm_norm.weight", state), zeros("blk.0.ssm_out.weight", state, width),
		zeros("blk.0.ssm_alpha.weight", width, 1), zeros("blk.0.ssm_beta.weight", width, 1),
		zeros("blk.0.ssm_dt.bias", 1), {"blk.0.ssm_a", []uint64{1}, []float32{-1}},
	}
	attention := append(norms("blk.1.attn_q_norm", "blk.1.attn_k_norm"), zeros("blk.1.attn_q.weight", width, 2*width))
	for _, part := range []string{"attn_k", "attn_v", "attn_output"} {
		attention = append(attention, zeros("blk.1."+part+".weight", width, width))
	}
	tensors := slices.Concat(weights(), recurrent, attention)
	for _, layer := range []string{"blk.0.", "blk.1."} {
		tensors = append(tensors, norms(layer+"attn_norm", layer+"post_attention_norm")...)
		for _, part := range []string{"ffn_gate", "ffn_up", "ffn_down"} {
			tensors = append(tensors, zeros(layer+part+".weight", width, width))
		}
	}
	return encode(about, tensors)
}
