//! Exported graphs: saved, loaded, transformed, and refused.

use std::collections::BTreeMap;
use std::fs;

use tallow_core::*;
use tallow_io::*;

use crate::{assert_fails, fixture};

fn values(tensor: &Tensor) -> Vec<f32> {
    tensor.to_vec().unwrap()
}

fn saved_and_loaded(graph: &Exported) -> Exported {
    let file = tempfile::NamedTempFile::new().unwrap();
    save_graph(&file, graph).unwrap();
    load_graph(&file).unwrap()
}

/// The function in `version_1.tallow`, which `scripts/fixtures/file_formats.py` also computes in PyTorch.
fn network(x: Tensor) -> BTreeMap<String, Tensor> {
    let weight = Tensor::arange(12).sin().reshape([2, 2, 3]);
    let hidden =
        x.conv1d(&weight, None, &ConvOptions::new().stride(2)).t().gelu().layer_norm(None, None, 0.5);
    let heads = (&hidden + Tensor::arange(hidden.dim(1)).unsqueeze(1) / hidden.dim(1)).unsqueeze(1);
    let mixed = heads.attention(&heads, &heads, &AttentionOptions::new().causal(true)).squeeze(1);
    let scores = checkpoint(|mixed| mixed.matmul(&weight.get(0, 0)), &mixed).mean(1).softmax(-1);
    BTreeMap::from([("best".into(), scores.argmax(-1)), ("scores".into(), scores)])
}

fn exported_network() -> Exported {
    let compiled = compile(network).dynamic_axis("", 0, "batch").dynamic_axis("", 2, "time");
    compiled.export(&Tensor::zeros([1, 2, 5], DType::F32)).unwrap()
}

#[test]
fn a_file_of_version_1_and_a_new_one_give_pytorchs_values_and_gradients() {
    let expected = load_safetensors(fixture("version_1_expected.safetensors")).unwrap();
    for graph in [load_graph(fixture("version_1.tallow")).unwrap(), saved_and_loaded(&exported_network())] {
        let ports: Vec<_> = graph.inputs().iter().chain(graph.outputs()).map(Port::to_string).collect();
        assert_eq!(ports, ["input: f32[batch, 2, time]", "best: i64[batch]", "scores: f32[batch, 3]"]);
        let (x, scores) =
            (&expected["input"], |x: &Tensor| graph.call(std::slice::from_ref(x)).unwrap().remove(1));
        let cases = [
            (scores(x), "scores"),
            (vmap(|x| scores(&x.unsqueeze(0)).squeeze(0), x, 0, 0), "scores"),
            (grad(|x| scores(x).get(1, 0).sum(..), x), "gradient"),
        ];
        for (actual, name) in cases {
            assert!((actual - &expected[name]).abs().max(..).item::<f32>().unwrap() < 1e-5, "{name}");
        }
    }
}

#[test]
fn an_input_that_does_not_fit_is_refused_with_the_reason() {
    let sum = compile(|x: Tensor| x.sum(-1)).dynamic_axis("", 0, "rows").dynamic_axis("", 1, "columns");
    let (ones, graph) =
        (|shape: &[usize]| [Tensor::ones(shape, DType::F32)], saved_and_loaded(&exported_network()));
    let sum = saved_and_loaded(&sum.export(&ones(&[2, 3])[0]).unwrap());
    assert_eq!(values(&sum.call(&ones(&[4, 5])).unwrap()[0]), [5.0; 4]);
    assert_fails(
        sum.call(&ones(&[5])),
        ErrorKind::Shape,
        &["`input: f32[rows, columns]`", "rank 1 isn't rank 2"],
    );
    assert_fails(sum.call(&[Tensor::new([[1]])]), ErrorKind::DType, &["is given i32[1, 1]"]);
    assert_fails(sum.call(&[]), ErrorKind::InvalidInput, &["takes 1 inputs, not 0"]);
    assert_fails(graph.call(&ones(&[1, 3, 5])), ErrorKind::Shape, &["axis 1 must have size 2"]);
    assert_fails(graph.call(&ones(&[1, 2, 2])), ErrorKind::Shape, &["was traced for sizes with", "time = 2"]);
}

#[test]
fn every_damaged_byte_is_noticed_or_harmless() {
    let (bytes, x) = (fs::read(fixture("version_1.tallow")).unwrap(), [Tensor::ones([1, 2, 7], DType::F32)]);
    let read = |bytes: Vec<u8>| read_graph(&FileBytes::new("model.tallow", bytes));
    let expected = values(&read(bytes.clone()).unwrap().call(&x).unwrap()[1]);
    for place in (0..bytes.len()).step_by(3) {
        let mut changed = bytes.clone();
        changed[place] ^= 1;
        match read(changed) {
            Ok(graph) => assert_eq!(values(&graph.call(&x).unwrap()[1]), expected),
            Err(error) => assert!(error.message().starts_with("model.tallow: "), "{error}"),
        }
    }
    assert_fails(read(bytes[..bytes.len() - 1].to_vec()), ErrorKind::Format, &["cut off"]);
    let version = bytes.windows(16).position(|text| text == br#"tallow_graph":"1"#).unwrap() + 15;
    assert_fails(
        read([&bytes[..version], b"2", &bytes[version + 1..]].concat()),
        ErrorKind::Unsupported,
        &["version 2", "upgrade"],
    );
    assert_fails(load_graph(fixture("dtypes.safetensors")), ErrorKind::Format, &["isn't an exported graph"]);
}

#[test]
fn a_tied_weight_is_stored_once_and_a_custom_derivative_is_never_silently_lost() {
    let weight = Tensor::arange(6).reshape([2, 3]) * 1.0;
    let straight_through = |x: &Tensor| custom_jvp(Tensor::round, |_, _, tangent| tangent.clone(), x);
    let function = compile(|x: Tensor| straight_through(&x).matmul(&weight).matmul(&weight.t()).sum(..));
    let x = Tensor::new([[0.9f32, 0.1]]);
    let graph = saved_and_loaded(&function.export(&x).unwrap());
    let call = |x: &Tensor| graph.call(std::slice::from_ref(x));
    assert_eq!((graph.constants().len(), values(&call(&x).unwrap()[0])), (1, vec![19.0]));
    assert_fails(grad(call, &x).eval(), ErrorKind::Transform, &["no derivative"]);
}
