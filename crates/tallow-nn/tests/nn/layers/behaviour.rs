//! What holds for all layers: free sizes, spans and clear errors.

use std::sync::{Arc, Mutex};

use tallow::__macros::tracing::span::{Attributes, Id, Record};
use tallow::__macros::tracing::{Event, Metadata, Subscriber, subscriber};
use tallow::{DType, Key, Result, Tensor};
use tallow_nn::*;

use super::message;

/// Layers over `[batch, 4, 4]`, each with the span that it opens first.
fn layers() -> Result<Vec<(&'static str, Box<dyn Module>)>> {
    let (w, recurrent) = (&Weights::random(0), RecurrentOptions::new(4, 2));
    Ok(vec![
        ("linear", Box::new(Linear::new(4, 2, w)?)),
        ("conv1d", Box::new(Conv1d::new(4, 2, [3], w)?)),
        ("conv_transpose1d", Box::new(ConvTranspose1d::new(4, 2, [3], w)?)),
        ("max_pool1d", Box::new(MaxPool1d::new([2]))),
        ("layer_norm", Box::new(LayerNorm::new(4, 1e-5, w)?)),
        ("group_norm", Box::new(GroupNorm::new(2, 4, 1e-5, w)?)),
        ("batch_norm", Box::new(BatchNorm::new(4, w)?)),
        ("dropout", Box::new(Dropout1d::new(0.5))),
        ("activation", Box::new(Activation::Glu { axis: -1 })),
        ("prelu", Box::new(Prelu::new(4, w)?)),
        ("lstm", Box::new(Lstm::new(&recurrent, w)?)),
        ("gru", Box::new(Gru::new(&recurrent, w)?)),
        ("rope", Box::new(Rope::new(4))),
        ("attention", Box::new(MultiHeadAttention::new(4, 2, w)?)),
        ("encoder", Box::new(TransformerEncoder::new(1, &TransformerOptions::new(4, 2, 4), w)?)),
    ])
}

fn run(layer: &dyn Module, x: &Tensor) -> Tensor {
    layer.forward(x, &mut Context::training(Key::new(0), layer))
}

#[test]
fn batch_and_time_stay_free() {
    for (name, layer) in layers().unwrap() {
        let time_axis = match name {
            "linear" | "layer_norm" | "activation" | "rope" | "attention" | "encoder" => Some(1),
            "group_norm" | "batch_norm" | "dropout" | "prelu" => Some(2),
            _ => None,
        };
        let mut compiled = tallow::compile(|x| run(&layer, &x)).dynamic_axis("", 0, "batch");
        if let Some(axis) = time_axis {
            compiled = compiled.dynamic_axis("", axis, "time");
        }
        for (batch, time) in [(3, 5), (2, 7)] {
            let shape = [0, 1, 2].map(|axis| {
                if axis == 0 {
                    batch
                } else if Some(axis) == time_axis {
                    time
                } else {
                    4
                }
            });
            drop(compiled.call(Tensor::ones(shape, DType::F32)).unwrap());
        }
        assert_eq!(compiled.trace_count(), 1, "{name}");
    }
}

#[test]
fn half_inputs_give_half_outputs_and_errors_flow_through() {
    let failed = Tensor::ones([2], DType::F32).reshape([3]);
    for (name, layer) in layers().unwrap() {
        let half = tallow::Tree::map_tensors(&layer, |x| {
            if x.dtype().is_float() { x.cast(DType::BF16) } else { x.clone() }
        });
        let output = run(&half, &Tensor::ones([2, 4, 4], DType::BF16));
        assert_eq!((output.eval(), output.dtype()), (Ok(()), DType::BF16), "{name}");
        assert_eq!(message(&run(&layer, &failed)), message(&failed), "{name}");
    }
}

#[test]
fn a_wrong_input_names_the_callers_line() {
    let scalar = Tensor::new(1.0f32);
    for (name, layer) in layers().unwrap() {
        let error = run(&layer, &scalar).check().expect_err(name);
        assert_eq!(error.location().unwrap().file(), file!(), "{name}: {error}");
    }
}

#[test]
fn a_size_that_wrapped_around_is_an_error() {
    let (huge, w, x) = (usize::MAX - 1, &Weights::random(0), Tensor::ones([1, 400], DType::F32));
    let results = [
        Linear::new(huge, huge, w).map(drop),
        Conv1d::new(huge, huge, [huge], w).map(drop),
        MultiHeadAttention::new(huge, 2, w).map(drop),
        Lstm::new(&RecurrentOptions::new(2, huge).layers(huge).bidirectional(true), w).map(drop),
        Rope::new(huge).forward(&x).eval(),
        SinusoidalPositionalEncoding::new(huge).forward(&x).eval(),
        Alibi::new(huge).bias(1, 1).eval(),
        LogMel::whisper(huge).forward(&x).eval(),
    ];
    for (case, result) in results.iter().enumerate() {
        assert!(result.is_err(), "case {case}");
    }
}

#[test]
fn each_layer_opens_its_span() {
    struct Recorder(Arc<Mutex<Vec<&'static str>>>);

    impl Subscriber for Recorder {
        fn enabled(&self, span: &Metadata) -> bool {
            span.target() == "tallow::layer"
        }

        fn new_span(&self, span: &Attributes) -> Id {
            self.0.lock().unwrap().push(span.metadata().name());
            Id::from_u64(1)
        }

        fn record(&self, _: &Id, _: &Record) {}
        fn record_follows_from(&self, _: &Id, _: &Id) {}
        fn event(&self, _: &Event) {}
        fn enter(&self, _: &Id) {}
        fn exit(&self, _: &Id) {}
    }

    super::known_faults::alone(|| {
        let spans = Arc::new(Mutex::new(Vec::new()));
        subscriber::set_global_default(Recorder(spans.clone())).unwrap();
        for (name, layer) in layers().unwrap() {
            run(&layer, &Tensor::ones([2, 4, 4], DType::F32)).check().unwrap();
            assert_eq!(spans.lock().unwrap().drain(..).next(), Some(name));
        }
    });
}
