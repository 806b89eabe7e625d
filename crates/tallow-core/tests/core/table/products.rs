use tallow::{AttentionOptions, Tensor};

rows! {
    "matmul" => |a, b| a.matmul(b),
    "matmul_by_halves" => |a, b| a.matmul(b),
    "dense_block" => |x, weight, bias| (x.matmul(&weight.t()) + bias).gelu() + x,
    "softmax" => |x| (x.softmax(-1), x.softmax(0)),
    "log_softmax" => |x| (x.log_softmax(-1), x.log_softmax(0)),
    "layer_norm" => |x, weight, bias| (x.layer_norm(Some(weight), Some(bias), 1e-5), x.layer_norm(None, None, 0.1)),
    "rms_norm" => |x, weight| (x.rms_norm(Some(weight), 1e-5), x.rms_norm(None, 0.1)),
    "normalize" => |x| x.normalize(0),
    "rotate_pairs" => |x, cos, sin| (x.rotate_pairs(cos, sin, false), x.rotate_pairs(cos, sin, true)),
    "attention" => |q, k, v| q.attention(k, v, &AttentionOptions::new()),
    "attention_masked" => |q, k, v, mask| q.attention(k, v, &AttentionOptions::new().mask(mask)),
    "attention_causal" => |q, k, v| q.attention(k, v, &AttentionOptions::new().causal(true).scale(0.3)),
    "attention_segments" => |q, k, v| q.attention(k, v, &AttentionOptions::new().segments(&Tensor::new([0, 2, 2, 5]))),
}
