//! Files of weights, graphs, audio and images.

use std::path::PathBuf;
use std::sync::Arc;

use tallow::io::{self, FileFormat, GgufValue, Image, WeightFile};
use tallow::{Device, Error, ErrorKind, Exported, Tensor, Tree, Weight};

use crate::convert::{Named, Source};
use crate::offload::offload;
use crate::table::table;

table! { NATIVE for ["Native."] with call {
    [load] (path: PathBuf, device: Device) -> Named<Weight>
        => offload(call, move || io::load(path))?.tensors.to_device(device);
    [metadata] (path: PathBuf) -> String => offload(call, move || as_json(&io::load(path)?))?;
    [save] (path: PathBuf, tensors: Named<Weight>, metadata: Named<String>) -> ()
        => offload(call, move || save(path, tensors, metadata))?;
    [save_graph] (path: PathBuf, graph: Arc<Exported>) -> ()
        => offload(call, move || io::save_graph(path, &graph))?;
    [load_graph] (path: PathBuf) -> Arc<Exported> => Arc::new(offload(call, move || io::load_graph(path))?);
    [load_audio] (path: PathBuf, rate: u32)
        => Tensor::new(offload(call, move || io::load_audio(path, rate))?);
    [load_image] (path: PathBuf) => offload(call, move || Image::open(path))?.to_tensor();
    [model_file] (source: Source, name: String) -> Option<String> => {
        offload(call, move || source.0.open()?.find(&name)?.map(|file| Ok(file.text()?.into())).transpose())?
    };
    [model_tensors] (source: Source) -> Named<Tensor> => offload(call, move || source.0.open()?.tensors(""))?;
}}

fn as_json(file: &WeightFile) -> tallow::Result<String> {
    serde_json::to_string(&file.metadata).map_err(|cause| Error::new(ErrorKind::Format, cause.to_string()))
}

fn save(path: PathBuf, tensors: Named<Weight>, metadata: Named<String>) -> tallow::Result<()> {
    if metadata.is_empty() {
        return io::save(path, &tensors);
    }
    match FileFormat::for_saving(&path)? {
        FileFormat::Gguf => io::Gguf::new(
            metadata.into_iter().map(|(key, text)| (key, GgufValue::from(text))).collect(),
            tensors,
        )
        .save(path),
        FileFormat::Safetensors => {
            let dense: Named<_> =
                tensors.into_iter().map(|(name, weight)| (name, weight.to_tensor())).collect();
            io::save_safetensors_with_metadata(path, &dense, &metadata)
        }
        format => Err(Error::new(ErrorKind::Unsupported, format!("{format} files hold no metadata"))
            .context(path.display())),
    }
}
