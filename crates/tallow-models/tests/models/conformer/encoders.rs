//! Both forms of the encoder, and the CTC head.

use serde_json::{Value, json};
use tallow_core::{DType, Key, Tensor, Tree, compile, grad};
use tallow_models::{Conformer, ConformerCtc, Tokenizer};
use tallow_nn::{Context, Module};

use super::{SEEDED, assert_batched_equals_alone, features, save, values};
use crate::assert_close;

fn encoder(name: &str) -> Conformer {
    Conformer::load(SEEDED[name].save().path()).unwrap()
}

fn parakeet(name: &str) -> ConformerCtc {
    ConformerCtc::load(SEEDED[name].save().path()).unwrap()
}

fn infer(model: &impl Module) -> impl Fn(&Tensor) -> Tensor {
    |x| model.forward(x, &mut Context::inference())
}

fn masked(model: &Conformer) -> impl Fn(&Tensor, &Tensor) -> (Tensor, Tensor) {
    |x, mask| model.forward_masked(x, mask, &mut Context::inference())
}

#[test]
fn parakeet_matches_transformers_on_ragged_batches() {
    for name in ["parakeet", "parakeet_plain"] {
        let model = parakeet(name);
        SEEDED[name].assert_has_names(&model);
        SEEDED[name].assert_matches(infer(&model), |x, mask| {
            model.forward_masked(x, mask, &mut Context::inference())
        });
    }
}

#[test]
fn phi4_matches_transformers() {
    for name in ["phi4", "phi4_symmetric", "phi4_long"] {
        let model = encoder(name);
        SEEDED[name].assert_has_names(&model);
        SEEDED[name].assert_matches(infer(&model), masked(&model));
    }
}

#[test]
fn phi4_gives_the_same_in_a_batch_as_alone_at_any_length() {
    for (name, lengths) in [("phi4", [77, 30, 1]), ("phi4_long", [1101, 1001, 300])] {
        let model = encoder(name);
        assert_batched_equals_alone(&lengths, infer(&model), masked(&model));
    }
}

#[test]
fn phi4_loads_from_the_whole_multimodal_model() {
    let seeded = &SEEDED["phi4"];
    let prefixed = |(name, tensor)| (format!("model.embed_tokens_extend.audio_embed.encoder.{name}"), tensor);
    let config = json!({"model_type": "phi4_multimodal", "audio_config": seeded.config});
    let folder = save(&config, &seeded.weights().into_iter().map(prefixed).collect());
    let model = Conformer::load(folder.path()).unwrap();
    seeded.assert_matches(infer(&model), masked(&model));
}

#[test]
fn one_trace_serves_every_length() {
    for (name, lengths) in [("parakeet", [40, 1, 131]), ("phi4_long", [40, 1, 1003])] {
        let model = encoder(name);
        let plain = compile(|x: Tensor| infer(&model)(&x)).dynamic_axis("", 1, "time");
        let ragged =
            compile(|(x, mask): (Tensor, Tensor)| masked(&model)(&x, &mask)).dynamic_axis("", 1, "time");
        for length in lengths {
            let outputs = assert_batched_equals_alone(
                &[length, length.div_ceil(3)],
                |x| plain.call(x.clone()).unwrap(),
                |x, mask| ragged.call((x.clone(), mask.clone())).unwrap(),
            );
            assert_close(&values(&outputs[0]), &values(&infer(&model)(&features(1, length))), 5e-5);
        }
        assert_eq!([plain.trace_count(), ragged.trace_count()], [1, 1], "{name}");
    }
}

#[test]
fn gradients_of_the_ctc_loss_match_transformers() {
    let (model, expected) = (parakeet("parakeet"), &SEEDED["parakeet"].gradient_norms);
    let (labels, counts) = (Tensor::new([[1, 4, 4, 2], [0, 3, 0, 0], [5, 0, 0, 0]]), Tensor::new([4, 2, 1]));
    let loss = |model: &ConformerCtc| {
        let (mask, mut context) = (Tensor::ones([3, 61], DType::Bool), Context::training(Key::new(0), model));
        let (logits, mask) = model.forward_masked(&features(3, 61), &mask, &mut context);
        logits.log_softmax(-1).transpose(0, 1).ctc_loss(&labels, &mask.sum(1), &counts, model.blank()).sum(..)
    };
    let gradients = grad(loss, &model);
    let found =
        Vec::from_iter(gradients.named_tensors().into_iter().filter(|(_, tensor)| !tensor.is_absent()));
    assert_eq!(found.len(), expected.len());
    for (name, gradient) in found {
        let (norm, expected) = (gradient.square().sum(..).sqrt().item::<f32>().unwrap(), expected[&name]);
        assert!((norm - expected).abs() <= 1e-4 * expected.max(1.0), "{name}: {norm}, not {expected}");
    }
}

#[test]
fn decoding_merges_repeats_that_no_blank_parts() {
    let (model, best) = (parakeet("parakeet"), Tensor::new([6, 2, 2, 6, 2, 0, 6, 6, 5]));
    let tokens = model.decode(&Tensor::eye(7, DType::F32).take(&best, 0)).unwrap();
    let found = Vec::from_iter(tokens.into_iter().map(|token| (token.id, token.frames)));
    assert_eq!(found, [(2, 1..3), (2, 4..5), (0, 5..6), (5, 8..9)]);
    assert!(model.decode(&Tensor::eye(6, DType::F32)).is_err());
}

#[test]
fn a_saved_model_loads_with_its_tokenizer() {
    let (model, folder) = (parakeet("parakeet_plain"), tempfile::tempdir().unwrap());
    assert!(model.save(folder.path(), &["▁a"]).unwrap_err().message().contains("1 pieces for 6 tokens"));
    model.save(folder.path(), &["▁a", "▁\"b", "c", "▁d", "e", "▁"]).unwrap();
    let (again, x) = (ConformerCtc::load(folder.path()).unwrap(), features(1, 30));
    assert_eq!(values(&infer(&again)(&x)), values(&infer(&model)(&x)));
    assert_eq!(Tokenizer::load(folder.path()).unwrap().decode(&[0, 2, 1]).unwrap(), "ac \"b");
}

#[test]
fn a_bad_configuration_is_an_error_that_names_its_cause() {
    let cases: [(&str, &str, Value, &str); 9] = [
        ("parakeet", "subsampling_factor", json!(6), "factor 6 isn't"),
        ("parakeet", "subsampling_conv_stride", json!(3), "config.json: subsampling_conv_stride: 3 isn't"),
        ("parakeet", "conv_kernel_size", json!(4), "odd kernel"),
        ("parakeet", "num_attention_heads", json!(0), "into 0 heads"),
        ("parakeet", "hidden_size", json!(u64::MAX), "sizes must be from 1"),
        ("parakeet", "num_hidden_layers", json!(u64::MAX), "`encoder.layers.2."),
        ("phi4", "chunk_size", json!(18), "chunk_size: 18 isn't supported"),
        ("phi4", "activation", json!("snake"), "`snake`"),
        ("phi4", "model_type", json!("bert"), "`bert` isn't one of"),
    ];
    for (name, field, value, cause) in cases {
        let mut seeded = SEEDED[name].clone();
        let fields =
            if name == "parakeet" { &mut seeded.config["encoder_config"] } else { &mut seeded.config };
        fields[field] = value;
        let error = Conformer::load(seeded.save().path()).err().unwrap();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[cfg(feature = "mpi")]
#[test]
fn sharded_encoders_match_transformers() {
    crate::ranks::on_ranks(&[3], |world| {
        let model = Conformer::load_sharded(SEEDED["phi4"].save().path(), world).unwrap();
        SEEDED["phi4"].assert_matches(infer(&model), masked(&model));
        let slope = |model| values(&grad(|x| infer(model)(x).sin().mean(..), &features(1, 20)));
        assert_close(&slope(&model), &slope(&encoder("phi4")), 1e-6);

        // The model has two heads, so the third rank runs it alone.
        let group = world.split(world.rank() / 2).unwrap();
        let model = ConformerCtc::load_sharded(SEEDED["parakeet"].save().path(), &group).unwrap();
        let masked = |x: &Tensor, mask: &Tensor| model.forward_masked(x, mask, &mut Context::inference());
        SEEDED["parakeet"].assert_matches(infer(&model), masked);
        assert_eq!(model.element_count() == parakeet("parakeet").element_count(), group.size() == 1);
    });
}
