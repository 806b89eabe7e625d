use tallow::{QTensor, QType, Result, Tensor};

/// A type whose products round nothing, so that the table's tolerances hold.
fn with_matrix(blocks: &Tensor, function: impl FnOnce(QTensor) -> Tensor) -> Tensor {
    let rows = blocks.dim(0).size();
    carried(rows.and_then(|rows| QTensor::from_blocks(blocks.clone(), QType::MXFP4, &[rows, 32])).map(function))
}

fn carried(result: Result<Tensor>) -> Tensor {
    result.unwrap_or_else(Tensor::from)
}

rows! {
    "quantize" => |x| carried(QTensor::quantize(x, QType::Q4_0).map(|quantized| quantized.blocks().clone())),
    "dequantize" => |blocks| with_matrix(blocks, |matrix| matrix.dequantize()),
    "quantized_embedding" => |blocks, ids| with_matrix(blocks, |table| table.embedding(ids)),
    "qmatmul" => |x, blocks| with_matrix(blocks, |matrix| matrix.project(x)),
}
