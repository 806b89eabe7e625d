//! Image models. `scripts/fixtures/vision.py` makes the expected values.

use std::collections::BTreeSet;

use tallow_core::{DType, Key, Tensor, compile, value_and_grad};
use tallow_io::{FileBytes, Image, ModelSource, load_safetensors};
use tallow_models::{ImageClassifier, ImageProcessor, ResNet, ResNetConfig, VisionTransformer};
use tallow_nn::loss::cross_entropy;
use tallow_nn::optim::Sgd;
use tallow_nn::{Context, Module, Weights};

use crate::{assert_close, assert_fails, edited, fixture, replaced, seeded};

const SEEDED: [&str; 3] = ["resnet", "resnet-basic", "vit"];
const RESNET18: &str = "timm/resnet18.a1_in1k";
const SIZES: [(usize, usize); 6] = [(403, 300), (301, 420), (9, 7), (1, 1), (3, 2000), (2000, 2)];

fn picture((width, height): (usize, usize)) -> Image {
    let pixel =
        move |x: usize, y: usize| [x * 255 / width, (x * x + y * 3) / 50, (x / 37 + y / 23) % 2 * 255];
    let values = (0..height).flat_map(|y| (0..width).flat_map(move |x| pixel(x, y)));
    Image::from_rgb(width, height, values.map(|value| value as u8).collect()).unwrap()
}

fn expected(model: &str, name: &str) -> Tensor {
    load_safetensors(fixture("vision.safetensors")).unwrap()[&format!("{model}.{name}")].clone()
}

fn values(tensor: &Tensor) -> Vec<f32> {
    tensor.to_vec().unwrap()
}

fn processed(processor: &ImageProcessor, sizes: &[(usize, usize)]) -> Tensor {
    Tensor::stack(&sizes.iter().map(|&size| processor.process(&picture(size))).collect::<Vec<_>>(), 0)
}

/// Checks the whole way from images to logits, and gives the model's labels.
fn check_published(model: &str) -> Vec<String> {
    let classifier = ImageClassifier::load(model).unwrap();
    let logits = classifier.logits(&processed(classifier.processor(), &SIZES[..2])).unwrap();
    assert_close(&values(&logits), &values(&expected(model, "logits")), 1e-3);
    classifier.labels().to_vec()
}

#[test]
fn resnet18_gives_timms_logits_under_imagenets_names() {
    let labels = check_published(RESNET18);
    assert_eq!(
        [&labels[0], &labels[281], &labels[998]],
        ["tench, Tinca tinca", "tabby, tabby cat", "ear, spike, capitulum"]
    );
}

#[test]
fn images_of_every_shape_become_the_references_pixels() {
    for model in SEEDED {
        let pixels = processed(&ImageProcessor::load(seeded(model)).unwrap(), &SIZES);
        assert_close(&values(&pixels), &values(&expected(model, "pixels")), 1e-6);
    }
}

#[test]
fn the_thinnest_images_keep_their_colour() {
    for (model, grey) in [("resnet-basic", 0.8), ("vit", 0.6)] {
        let processor = ImageProcessor::load(seeded(model)).unwrap();
        for (width, height) in [(1, 300_000), (300_000, 1)] {
            let pixels =
                values(&processor.process(&Image::from_rgb(width, height, vec![204; 900_000]).unwrap()));
            assert_close(&pixels, &vec![grey; pixels.len()], 1e-6);
        }
    }
}

#[test]
fn labels_come_best_first_with_transformers_scores() {
    for model in SEEDED {
        let classifier = ImageClassifier::load(seeded(model)).unwrap();
        let (images, scores) = (SIZES.map(picture), values(&expected(model, "logits").softmax(-1)));
        let answers =
            std::thread::scope(|scope| scope.spawn(|| classifier.classify(&images, 9)).join().unwrap());
        for (labels, scores) in answers.as_ref().unwrap().iter().zip(scores.chunks(3)) {
            assert!(labels.is_sorted_by(|a, b| a.score >= b.score));
            let score = |name| labels.iter().find(|label| label.name == name).unwrap().score;
            assert_close(&["cat", "dog", "fox"].map(score), scores, 1e-4);
        }
        let alone = classifier.classify(&[&images[5]], 1).unwrap();
        assert_eq!((alone[0].len(), &alone[0][0].name), (1, &answers.unwrap()[5][0].name));
    }
}

#[test]
fn a_model_for_several_labels_scores_each_alone() {
    let setting = "\"problem_type\": \"multi_label_classification\", \"model_type\"";
    let classifier =
        ImageClassifier::load(replaced("vit", "config.json", "\"model_type\"", setting)).unwrap();
    let best = expected("vit", "logits").narrow(0, 0, 1).sigmoid().max(..);
    assert_close(&[classifier.classify(&[picture(SIZES[0])], 1).unwrap()[0][0].score], &values(&best), 1e-4);
}

fn check_training<M: Module + Clone + 'static>(name: &str, mut model: M) {
    let stored = load_safetensors(seeded(name).join("model.safetensors")).unwrap();
    let names: BTreeSet<_> = model.named_tensors().into_iter().map(|(name, _)| name).collect();
    assert_eq!(names, stored.into_keys().collect());

    let (pixels, targets) = (expected(name, "pixels"), Tensor::new([0i64, 1, 2, 0, 1, 2]));
    let (mut sgd, mut context) = (Sgd::new(0.01, &model), Context::training(Key::new(0), &model));
    let mut losses = Vec::new();
    for _ in 0..3 {
        let (loss, gradients) = value_and_grad(
            |model: &M| cross_entropy(&model.forward(&pixels, &mut context), &targets),
            &model,
        );
        (model, sgd) = sgd.update(model, &gradients);
        losses.push(loss.item::<f32>().unwrap());
    }
    assert_close(&losses, &values(&expected(name, "losses")), 1e-4);
    context.store_statistics(&mut model);
    let served = ImageClassifier::new(model, ImageProcessor::load(seeded(name)).unwrap(), Vec::new());
    assert_close(&values(&served.logits(&pixels).unwrap()), &values(&expected(name, "trained")), 1e-4);
    assert_fails(served.classify(&[picture((1, 1))], 1), "[1, 3] for 0 labels");
}

#[test]
fn training_follows_pytorch() {
    check_training("resnet", ResNet::load(seeded("resnet")).unwrap());
    check_training("resnet-basic", ResNet::load(seeded("resnet-basic")).unwrap());
    check_training("vit", VisionTransformer::load(seeded("vit")).unwrap());
}

#[test]
fn a_new_head_goes_on_a_pretrained_body() {
    let files = ModelSource::from(seeded("resnet")).open().unwrap();
    let config = ResNetConfig::load(&files).unwrap().with_classes(7);
    let weights = Weights::new(files.tensors("").unwrap()).with_fresh(config.head_name(), 0);
    let (new, old) = (ResNet::new(&config, &weights).unwrap(), ResNet::load(seeded("resnet")).unwrap());
    let (pixels, context) = (expected("resnet", "pixels"), &mut Context::inference());
    assert_eq!(new.forward(&pixels, context).shape().unwrap(), [6, 7]);
    assert_eq!(values(&new.features(&pixels, context)), values(&old.features(&pixels, context)));
}

#[test]
fn one_plan_serves_every_batch_and_holds_no_norm() {
    let model = ResNet::load(seeded("resnet")).unwrap();
    let forward =
        compile(|x: Tensor| model.forward(&x, &mut Context::inference())).dynamic_axis("", 0, "batch");
    let plans =
        [1, 5].map(|batch| forward.plan(&Tensor::zeros([batch, 3, 20, 20], DType::F32)).unwrap().to_string());
    assert_eq!(forward.trace_count(), 1);
    let steps = plans[0].lines().filter_map(|line| line.split_once(" = ")?.1.split('(').next());
    let block = "conv+relu conv+relu conv+add+relu";
    let (steps, body) = (steps.collect::<Vec<_>>().join(" "), format!("conv {block} {block} conv {block}"));
    assert!(steps.starts_with(&format!("conv+relu max_pool {body} sum_pool")), "{steps}");
}

#[test]
fn a_vit_takes_only_its_own_size() {
    let classifier = ImageClassifier::load(seeded("vit")).unwrap();
    assert_fails(classifier.logits(&Tensor::zeros([1, 3, 16, 12], DType::F32)), "12 rows of 16 pixels");
    assert!(classifier.logits(&Tensor::zeros([3, 12, 16], DType::F32)).is_err());
}

#[test]
fn a_wrong_setting_is_named() {
    let (config, settings) = ("config.json", "preprocessor_config.json");
    let cases = [
        ("resnet", config, "\"resnet\"", "\"convnext\"", "model type `convnext`"),
        ("resnet", config, "\"bottleneck\"", "\"inverted\"", "unknown variant `inverted`"),
        ("resnet", config, "\"depths\": [", "\"depths\": [1,", "`depths`"),
        ("resnet", config, "ForImageClassification", "Model", "no head for classes"),
        ("resnet", config, "\"2\": \"fox\"", "\"7\": \"fox\"", "each of the 3 classes"),
        ("resnet", settings, "ConvNext", "CLIP", "CLIPImageProcessor"),
        ("resnet", settings, ": 20", ": 99999", "between 1 and 4096"),
        ("resnet", settings, "0.25", "0", "deviation is 0"),
        ("resnet-basic", settings, "\"resample\": 2", "\"resample\": 1", "resample 1"),
        ("resnet-basic", settings, "0.6", "1.5", "larger than the resized image"),
        ("vit", config, "heads\": 2", "heads\": 3", "into 3 heads"),
        ("vit", config, "patch_size\": 4", "patch_size\": 0", "no pixels"),
        ("vit", settings, "\"width\"", "\"longest_edge\"", "preprocessor_config.json: a size must be"),
    ];
    for (model, name, from, to, message) in cases {
        assert_fails(ImageClassifier::load(replaced(model, name, from, to)), message);
    }
    assert_fails(ImageClassifier::load(edited("vit", settings, |_| None)), settings);
    assert_fails(ImageClassifier::load(seeded("bert")), "model type `bert`");
}

#[test]
fn timms_variants_are_refused_by_name_and_its_own_labels_used() {
    let weights = ModelSource::from(RESNET18).open().unwrap().get("model.safetensors").unwrap();
    let load = |fields: &str| {
        let (config, weights) = (format!(r#"{{"architecture": {fields}}}"#), weights.to_vec());
        let files = [FileBytes::new("config.json", config), FileBytes::new("model.safetensors", weights)];
        ImageClassifier::load(ModelSource::memory(files))
    };
    assert_fails(load(r#""resnetblur18""#), "`resnetblur18` isn't supported");
    assert_fails(load(r#""resnet18", "global_pool": "max""#), "global_pool \"max\"");
    assert_fails(load(r#""resnet18", "model_args": {"act_layer": "silu"}"#), "\"act_layer\"");
    assert_fails(load(r#""resnet18", "pretrained_cfg": {"crop_mode": "border"}"#), "\"border\"");

    let names: Vec<_> = (0..1000).map(|id| format!("n{id}")).collect();
    let own =
        load(&format!(r#""resnet18", "label_names": {names:?}, "label_descriptions": {{"n1": "one"}}"#));
    assert_eq!(own.unwrap().labels()[..3], ["n0", "one", "n2"]);
}

mod reference {
    use super::*;

    #[test]
    #[ignore = "downloads 200 MB"]
    fn resnet50_matches_in_both_layouts() {
        assert_eq!(check_published("microsoft/resnet-50"), check_published("timm/resnet50.a1_in1k"));
    }

    #[test]
    #[ignore = "downloads 350 MB"]
    fn vit_matches() {
        check_published("google/vit-base-patch16-224");
    }
}
