//! Kernel spans name the layer that built their node, however late they run.

use tallow::{Device, LayerPath, Tensor, layer_span};

use crate::support::recorder::spans;

#[test]
fn a_kernel_carries_the_innermost_layer_that_built_it() {
    let (x, block) = (Tensor::new([1.0f32; 400]), LayerPath::from("blocks").join(3));
    let recorded = spans(|| {
        let result = {
            let _block = layer_span!("block", &block);
            let inner = {
                let _gate = layer_span!("gate", &block.join("gate"));
                x.sigmoid()
            };
            inner.exp()
        };
        result.sqrt().eval().unwrap();
    });
    let expected: [&[&str]; 5] = [
        &["block", "blocks.3"],
        &["gate", "blocks.3.gate"],
        &["kernel", "sigmoid", "blocks.3.gate"],
        &["kernel", "exp", "blocks.3"],
        &["kernel", "sqrt", ""],
    ];
    assert_eq!(recorded, expected);
}

#[test]
fn a_decomposed_primitive_keeps_its_layer() {
    let x = Tensor::new([1.0f32, 2.0]).to_device(Device::Reference);
    x.eval().unwrap();
    let recorded = spans(|| {
        let result = {
            let _head = layer_span!("head", &LayerPath::from("head"));
            x.softmax(0)
        };
        result.eval().unwrap();
    });
    assert!(recorded.len() > 3 && recorded.iter().all(|span| span.last().unwrap() == "head"), "{recorded:?}");
}
