// Package rehearsal builds the model behind --model rehearsal.
//
// It is an ordinary one-layer Llama, so the server caches its prompts as it does
// any model's. The layer's weights are zero, which makes each token depend only
// on the one before. Left alone it says "Done." and stops; under a grammar it
// takes the shortest way through.
package rehearsal

import (
	_ "embed" // the chat template
	"regexp"
	"slices"
	"strings"
)

// Context is the longest conversation that the model accepts, in tokens.
const Context = 131072

//go:embed template.jinja
var template string

// Speaks reports whether a model with this chat template can be scripted.
func Speaks(chatTemplate string) bool { return strings.Contains(chatTemplate, "shown_tools") }

// width is the least that keeps llama.cpp on its tiled attention, which wants a
// whole number of vector registers. Anything else is four times slower.
const width = 16

// Tokens 0 to 255 are the bytes.
const (
	endOfText = 256 + iota
	turnStart
	turnEnd
	toolCall
	done
	vocabularySize
)

// What an embedding's first dimensions say of the token before.
const (
	always = iota
	afterNewline
	afterToolCall
)

// preferences are the model's whole mind. All other tokens score zero.
var preferences = []struct {
	when, next int
	weight     float32
}{
	{afterNewline, done, 20},
	{afterToolCall, '\n', 30},
	{always, turnEnd, 12},
	{always, toolCall, 8},
	{always, ' ', -4},
	{always, '\t', -8},
	{always, '\r', -8},
	{always, '\n', -8},
}

// blockWidth is the values in one block of a quantised KV cache. A head must fill whole blocks.
const blockWidth = 32

// GGUF returns the model's file for a llama-server with these flags. It is the same on every machine.
// For a quantised KV cache the head is wider, which makes the model slower and changes no reply.
func GGUF(flags ...string) []byte {
	about, head := properties("llama", 1), uint64(width)
	if quantisesCache(flags) {
		head = blockWidth
		for _, key := range []string{"attention.key_length", "attention.value_length", "rope.dimension_count"} {
			about = append(about, property{"llama." + key, blockWidth})
		}
	}
	layer := norms("blk.0.attn_norm", "blk.0.ffn_norm")
	for _, part := range []string{"attn_q", "attn_k", "attn_v"} {
		layer = append(layer, zeros("blk.0."+part+".weight", width, head))
	}
	layer = append(layer, zeros("blk.0.attn_output.weight", head, width))
	for _, part := range []string{"ffn_gate", "ffn_up", "ffn_down"} {
		layer = append(layer, zeros("blk.0."+part+".weight", width, width))
	}
	return encode(about, append(weights(), layer...))
}

var quantisedCache = regexp.MustCompile(`(^| )(-ct|--cache[-_]type[-_])[kv] i?q\d`)

func quantisesCache(flags []string) bool { return quantisedCache.MatchString(strings.Join(flags, " ")) }

func properties(architecture string, layers int) []property {
	tokens, kinds := vocabulary()
	return []property{
		{"general.architecture", architecture},
		{"general.name", "rehearsal"},
		{architecture + ".context_length", Context},
		{architecture + ".embedding_length", width},
		{architecture + ".feed_forward_length", width},
		{architecture + ".block_count", layers},
		{architecture + ".attention.head_count", 1},
		{architecture + ".attention.layer_norm_rms_epsilon", float32(1e-5)},
		{"tokenizer.ggml.model", "gpt2"},
		{"tokenizer.ggml.pre", "gpt-2"},
		{"tokenizer.ggml.tokens", tokens},
		{"tokenizer.ggml.token_type", kinds},
		{"tokenizer.ggml.merges", []string{}},
		{"tokenizer.ggml.bos_token_id", endOfText},
		{"tokenizer.ggml.eos_token_id", turnEnd},
		{"tokenizer.chat_template", template},
	}
}

func vocabulary() (tokens []string, kinds []int32) {
	const normal, control, userDefined = 1, 3, 4
	standIn := rune(256) // GPT-2 spells unprintable bytes with the characters from here on
	for b := range rune(256) {
		if b <= ' ' || 0x7f <= b && b <= 0xa0 || b == 0xad {
			b = standIn
			standIn++
		}
		tokens, kinds = append(tokens, string(b)), append(kinds, normal)
	}
	return append(tokens, "<|endoftext|>", "<|im_start|>", "<|im_end|>", "<tool_call>", "Done."),
		append(kinds, control, control, control, userDefined, userDefined)
}

// weights are those outside the layers.
func weights() []tensor {
	embedding := make([]float32, vocabularySize*width)
	for token := range vocabularySize {
		embedding[token*width+always] = 1
	}
	embedding['\n'*width+afterNewline] = 1
	embedding[toolCall*width+afterToolCall] = 1

	output := make([]float32, vocabularySize*width)
	for _, p := range preferences {
		output[p.next*width+p.when] = p.weight
	}

	return append([]tensor{
		{"token_embd.weight", []uint64{width, vocabularySize}, embedding},
		{"output.weight", []uint64{width, vocabularySize}, output},
	}, norms("output_norm")...)
}

func norms(names ...string) (tensors []tensor) {
	for _, name := range names {
		tensors = append(tensors, tensor{name + ".weight", []uint64{width}, slices.Repeat([]float32{1}, width)})
	}
	return tensors
}

func zeros(name string, shape ...uint64) tensor {
	size := uint64(1)
	for _, n := range shape {
		size *= n
	}
	return tensor{name, shape, make([]float32, size)}
}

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
