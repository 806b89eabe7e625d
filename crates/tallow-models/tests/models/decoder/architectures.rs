//! Every architecture and RoPE scaling, against transformers and PEFT.

use tallow_core::{DType, QType, Tensor, Tree, value_and_grad};
use tallow_models::{Decoder, DecoderOptions};
use tallow_nn::loss::cross_entropy;
use tallow_nn::{Lora, Weights};

use super::{SEEDED, ids, logits, values};
use crate::assert_close;

#[test]
fn each_gives_transformers_logits() {
    SEEDED.values().for_each(|case| case.assert_matches(&case.load()));
}

#[test]
fn tensors_have_transformers_names() {
    for (name, case) in SEEDED.iter().filter(|(name, _)| !name.contains("multimodal")) {
        let decoder = case.load();
        let mut names: Vec<_> = decoder.named_tensors().into_iter().map(|(name, _)| name).collect();
        names.sort();
        assert_eq!(names, case.weights().into_keys().collect::<Vec<_>>(), "{name}");
        case.assert_matches(&Decoder::new(decoder.config(), &Weights::from_tree(&decoder)).unwrap());
    }
}

#[test]
fn checkpoints_may_name_their_tensors_otherwise() {
    let renamings = [
        ("gemma3_multimodal", "model.language_model.", "language_model.model."),
        ("gpt2", "transformer.", ""),
        ("qwen3", "model.embed_tokens.", "lm_head."),
    ];
    for (case, from, to) in renamings.map(|(name, from, to)| (&SEEDED[name], from, to)) {
        let weights = case.weights().into_iter().map(|(name, tensor)| (name.replace(from, to), tensor));
        case.assert_matches(&Decoder::load(case.save_with(&weights.collect()).path()).unwrap());
    }
}

#[test]
fn half_matrices_are_computed_with_in_f32() {
    for (case, dtype) in [(&SEEDED["qwen2"], DType::BF16), (&SEEDED["gpt2"], DType::F16)] {
        let decoder = Decoder::load_with(case.save().path(), &DecoderOptions::new().dtype(dtype)).unwrap();
        assert!(decoder.tensors().iter().all(|tensor| (tensor.dtype() == dtype) == (tensor.rank() == 2)));
        // The seeded values are exact in both types.
        case.assert_matches(&decoder);
    }
}

#[test]
fn adapters_give_pefts_logits() {
    for case in [&SEEDED["llama"], &SEEDED["gpt2"]] {
        let adapter = case.adapter.as_ref().unwrap();
        let (model_folder, adapter_folder) = (case.save(), adapter.save());
        let options = DecoderOptions::new().adapter(adapter_folder.path());
        adapter.assert_matches(&Decoder::load_with(model_folder.path(), &options).unwrap());
    }
}

#[test]
fn rows_of_a_batch_are_independent() {
    let decoder = SEEDED["gemma2"].load();
    let together = decoder.forward(&Tensor::from_vec(ids(), [2, 10]));
    assert_close(&values(&together.get(0, 1)), &values(&logits(&decoder, &ids()[10..])), 1e-5);
}

#[test]
fn an_adapter_learns_on_a_quantized_base() {
    for name in ["llama", "gemma2"] {
        let options = DecoderOptions::new().quantized(QType::Q8_0).lora(Lora::new(2, ["q_proj", "up_proj"]));
        let mut decoder = Decoder::load_with(SEEDED[name].save().path(), &options).unwrap();
        let targets = Tensor::from_slice(&ids()[1..], [19]);
        let mut step = || {
            let (loss, gradient) =
                value_and_grad(|d| cross_entropy(&logits(d, &ids()[..19]), &targets), &decoder);
            let mut slopes = gradient.tensors().into_iter();
            decoder = decoder.map_tensors(|value| match slopes.next().unwrap() {
                slope if slope.is_absent() => value.clone(),
                slope => value - slope * 0.5,
            });
            loss.item::<f32>().unwrap()
        };
        let losses = [(); 10].map(|()| step());
        assert!(losses[9] < losses[0] - 0.1, "{name}: {losses:?}");
    }
}
