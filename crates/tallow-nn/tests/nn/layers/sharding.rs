//! Slices of weights, and the layers that are built from them.

use std::collections::BTreeMap;

use tallow::{DType, Key, QTensor, QType, Tensor, Weight};
use tallow_io::{Gguf, save_safetensors};
use tallow_nn::{Init, Shard, Weights};
use tempfile::tempdir;

use super::values;

fn noise(shape: &[usize]) -> Tensor {
    Key::new(0).normal(shape, DType::F32)
}

#[test]
fn a_file_is_sliced_along_any_axis_evenly_or_by_offset() {
    let (folder, shape) = (tempdir().unwrap(), [5, 2, 7, 3]);
    let (path, whole) = (folder.path().join("w.safetensors"), noise(&shape));
    save_safetensors(&path, &BTreeMap::from([("w".to_string(), whole.clone())])).unwrap();
    let get = |shard| Weights::load(&path).unwrap().with_dtype(DType::F64).shard(shard).get("w", shape);
    for (axis, lengths) in [[2, 2, 1], [1, 1, 0], [3, 2, 2], [1, 1, 1]].into_iter().enumerate() {
        let parts = [0, 1, 2].map(|rank| get(Shard::even(axis, rank, 3)).unwrap());
        assert_eq!(parts.each_ref().map(|part| part.shape().unwrap()[axis]), lengths);
        assert_eq!(values(&Tensor::concat(&parts, axis)), values(&whole));
        assert_eq!(values(&get(Shard::range(axis, 1, 1)).unwrap()), values(&whole.narrow(axis, 1, 1)));
    }
    let mistakes = [
        (Shard::even(4, 0, 2), "has no axis 4"),
        (Shard::even(0, 2, 2), "no rank 2 among 2"),
        (Shard::even(0, 0, 0), "no rank 0 among 0"),
        (Shard::range(0, 4, 2), "4..6 is past axis 0"),
        (Shard::range(0, 1, usize::MAX), "is past axis 0"),
    ];
    for (shard, cause) in mistakes {
        let error = get(shard).unwrap_err();
        assert!(error.message().starts_with("w: ") && error.message().contains(cause), "{error}");
    }
}

#[test]
fn gguf_is_sliced_in_whole_blocks() {
    let folder = tempdir().unwrap();
    for (qtype, block) in [(QType::Q4_0, 32), (QType::Q6_K, 256)] {
        let (path, shape) = (folder.path().join(format!("{qtype}.gguf")), [5, 3 * block]);
        let whole = QTensor::quantize(&noise(&shape), qtype).unwrap();
        Gguf::new(BTreeMap::new(), [("w".to_string(), Weight::from(whole.clone()))].into())
            .save(&path)
            .unwrap();
        let get = |shard| Weights::load(&path).unwrap().shard(shard).matrix("w", shape, Init::Constant(0.0));
        let cases = [
            (Shard::even(0, 1, 2), (0, 3, 2)),
            (Shard::even(1, 0, 2), (1, 0, 2 * block)),
            (Shard::range(1, block, block), (1, block, block)),
        ];
        for (shard, (axis, start, length)) in cases {
            let part = get(shard).unwrap().as_quantized().unwrap().dequantize();
            assert_eq!(values(&part), values(&whole.dequantize().narrow(axis, start, length)));
        }
        let error = get(Shard::range(1, 16, block)).unwrap_err();
        assert!(error.message().contains(&format!("cuts through quantized blocks of {block}")), "{error}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn only_the_slice_is_read() {
    const SHAPE: [usize; 2] = [4096, 4096];
    let resident_megabytes = |file: &str| -> usize {
        let maps = std::fs::read_to_string("/proc/self/smaps").unwrap();
        let size = maps.split_once(file).unwrap().1.split_once("\nRss:").unwrap().1;
        size.split_whitespace().next().unwrap().parse::<usize>().unwrap() >> 10
    };
    let (folder, whole) = (tempdir().unwrap(), Tensor::ones(SHAPE, DType::F32));
    let path = |name: &str| folder.path().join(name).display().to_string();
    let (plain, gguf) = (path("w.safetensors"), path("w.gguf"));
    save_safetensors(&plain, &BTreeMap::from([("w".to_string(), whole.clone())])).unwrap();
    Gguf::new(BTreeMap::new(), [("w".to_string(), Weight::from(whole))].into()).save(&gguf).unwrap();
    for file in [plain, gguf] {
        let weights = Weights::load(&file).unwrap().dequantized(DType::F16);
        let eighth =
            weights.shard(Shard::even(0, 3, 8)).matrix("w", SHAPE, Init::Constant(0.0)).unwrap().to_tensor();
        assert_eq!(eighth.cast(DType::F32).sum(..).item::<f32>(), Ok(512.0 * 4096.0));
        // Of 64. The system may map up to 2 more at each end, and around the header.
        let read = resident_megabytes(&file);
        assert!((8..=14).contains(&read), "{read} MB of {file}");
    }
}

#[cfg(feature = "mpi")]
#[test]
fn sharded_layers_give_the_values_and_gradients_of_whole_ones() {
    use tallow::{Group, Tree, value_and_grad};
    use tallow_nn::{Embedding, Linear, Lora, Split};

    type Model = (Embedding, Linear, Linear);
    crate::ranks::on_ranks(&[3], |world| {
        let build = |weights: &Weights, group: &Group| -> tallow::Result<Model> {
            let (ids, hidden) = (Split::even(11, group), Split::even(64, group));
            let up = Linear::column_parallel(32, &hidden, true, &weights.at("up"))?;
            let down = Linear::row_parallel(&hidden, 32, true, &weights.at("down"))?;
            Ok((Embedding::sharded(&ids, 32, &weights.at("table"))?, up, down))
        };
        let run = |(table, up, down): &Model, ids: &Tensor| {
            table.project(&down.forward(&up.forward(&table.forward(ids)).tanh()))
        };
        let ids = Tensor::new([[0, 10, 4], [7, -1, 4]]);
        let loss = |model: &Model| run(model, &ids).sin().sum(..);

        let factors = [("up", [2, 32], [64, 2]), ("down", [2, 64], [32, 2])].map(|(layer, a, b)| {
            [
                (format!("{layer}.lora_A.weight"), noise(&a) / 8),
                (format!("{layer}.lora_B.weight"), noise(&b) / 8),
            ]
        });
        let (lora, plain) =
            (Lora::new(2, [""]).with_tensors(factors.concat()), Weights::random(0).with_dtype(DType::F64));
        for is_adapted in [false, true] {
            let [whole, part] = [&Group::alone(), world].map(|group| {
                let model =
                    if is_adapted { lora.apply(&plain, |w| build(w, group)) } else { build(&plain, group) };
                value_and_grad(loss, &model.unwrap())
            });
            assert!((whole.0 - part.0).abs().item::<f64>().unwrap() < 1e-9);
            for ((name, whole), part) in whole
                .1
                .named_tensors()
                .into_iter()
                .zip(part.1.tensors())
                .filter(|(_, part)| !part.is_absent())
            {
                let (all, own) = (whole.shape().unwrap(), part.shape().unwrap());
                let axis = (0..all.len()).find(|&axis| all[axis] != own[axis]);
                let cut =
                    |axis: usize| whole.narrow(axis, Split::even(all[axis], world).own().start, own[axis]);
                let error = (axis.map_or(whole.clone(), cut) - part).abs().max(..).item::<f64>().unwrap();
                assert!(error < 1e-9, "{name} is off by {error}");
            }
        }

        // The ranks' 22, 21 and 21 inputs aren't whole blocks.
        let [whole, part] = [&Group::alone(), world]
            .map(|group| build(&Weights::random(0).quantized(QType::Q4_0), group).unwrap());
        assert_eq!(values(&run(&part, &ids)), values(&run(&whole, &ids)));
        assert!(part.element_count().unwrap() * 5 < whole.element_count().unwrap() * 2);
        assert_eq!(run(&part, &Tensor::new([11])).eval().unwrap_err().kind(), tallow::ErrorKind::Index);

        let own = |heads, kv_heads| {
            Split::heads(heads, kv_heads, world).map(|splits| splits.map(|split| split.own()))
        };
        assert_eq!(own(8, 4), Ok([[0..4, 0..2], [4..6, 2..3], [6..8, 3..4]][world.rank()].clone()));
        assert_eq!(own(6, 2), Ok([[0..2, 0..1], [2..3, 0..1], [3..6, 1..2]][world.rank()].clone()));
        assert_eq!(own(2, 1).unwrap_err().message(), "2 attention heads can't be split among 3 ranks");
    });
}
