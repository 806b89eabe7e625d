//! Decoders that are spread over ranks, against transformers and against one process.

use std::ops::ControlFlow;

use tallow_core::{DType, Group, QType, Tensor, Tree, grad};
use tallow_models::{Decoder, DecoderOptions, DecoderRunner, Finish, GenerationOptions, LanguageModel};

use super::{SEEDED, SMOLLM2, ids, logits, values};
use crate::ranks::on_ranks;
use crate::{assert_close, seeded};

fn load(name: &str, options: &DecoderOptions, group: &Group) -> Decoder {
    Decoder::load_with(SEEDED[name].save().path(), &options.clone().sharded(group)).unwrap()
}

/// The logits after a prompt and after one more token, and the bytes that this rank sent for that token.
fn decode(decoder: Decoder) -> (Vec<f32>, u64) {
    let (group, runner) = (decoder.group().clone(), DecoderRunner::new(decoder));
    let (caches, first) = runner.feed(vec![runner.new_cache(DType::F32)], &[&ids()]).unwrap();
    let before = group.bytes_sent();
    let (_, second) = runner.feed(caches, &[&[5]]).unwrap();
    ([values(&first), values(&second)].concat(), group.bytes_sent() - before)
}

/// The seeded models have 4 heads and 2 key-value heads, so 3 ranks split them unevenly and share one.
#[test]
fn every_family_gives_transformers_logits_and_one_process_gradients() {
    on_ranks(&[2, 3], |world| {
        let plain = DecoderOptions::new();
        for name in ["llama_biases", "qwen2_window", "qwen3", "gemma2", "gemma3", "phi3_longrope", "gpt2"] {
            SEEDED[name].assert_matches(&load(name, &plain, world));
        }
        for name in ["llama", "gpt2"] {
            let adapter = SEEDED[name].adapter.as_ref().unwrap();
            let folder = adapter.save();
            adapter.assert_matches(&load(name, &plain.clone().adapter(folder.path()), world));
        }
        for name in ["llama_biases", "qwen3"] {
            let [whole, part] = [&Group::alone(), world]
                .map(|group| grad(|d| logits(d, &ids()).sin().mean(..), &load(name, &plain, group)));
            for ((name, whole), part) in whole.named_tensors().into_iter().zip(part.tensors()) {
                let axis = usize::from(whole.dim(0) == part.dim(0) && whole.rank() == 2);
                let windows = whole.unfold(axis, part.dim(axis), 1).moveaxis(axis, 0).moveaxis(-1, axis + 1);
                let error = (windows - part).abs().flatten(1..).max(1).min(0).item::<f32>().unwrap();
                assert!(error < 1e-6, "the gradient of {name} is no slice of the whole, by {error}");
            }
        }
    });
}

#[test]
fn a_token_costs_the_documented_bytes_and_quantized_logits_keep_their_bits() {
    on_ranks(&[4], |world| {
        let (layers, width, hidden, vocab, others) = (SEEDED["llama"].layers as u64, 32, 64, 40, 3);
        let run = |options: &DecoderOptions| {
            [&Group::alone(), world].map(|group| decode(load("llama", options, group)))
        };

        let [(whole, _), (part, sent)] = run(&DecoderOptions::new());
        assert_close(&part, &whole, 1e-5);
        assert_eq!(sent, 4 * others * ((2 * layers + 1) * width + vocab / 4));

        let [(whole, _), (part, sent)] = run(&DecoderOptions::new().quantized(QType::Q4_0));
        assert_eq!(part, whole);
        assert_eq!(sent, 4 * others * (width + (layers * (3 * width + hidden) + vocab) / 4));
    });
}

#[test]
fn ranks_draw_the_same_tokens_and_stop_together() {
    on_ranks(&[2], |world| {
        let model = LanguageModel::load_with(seeded("chat"), &DecoderOptions::new().sharded(world)).unwrap();
        let options = GenerationOptions::new().temperature(1.0).max_tokens(30);
        let all = world
            .all_gather(&Tensor::new(&model.generate("a cat", &options).unwrap().tokens[..]).unsqueeze(0), 0);
        assert_eq!(all.get(0, 0).to_vec::<u32>(), all.get(0, 1).to_vec());

        let alone = LanguageModel::load(seeded("chat"))
            .unwrap()
            .generate_batch(["a cat", "the dog naps"], &options.clone().seed(3));
        let together =
            model.generate_batch(["a cat", "the dog naps"], &options.clone().seed(3 + world.rank() as u64));
        for (alone, together) in alone.unwrap().iter().zip(together.unwrap()) {
            assert_eq!(together.tokens, alone.tokens);
        }

        let listener =
            |_: &str| if world.rank() == 1 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
        assert_eq!(
            model.stream("a cat", &options.clone().seed(3), listener).unwrap().finish,
            Finish::Cancelled
        );
        let error = model.generate(["a cat", "a dog"][world.rank()], &options).unwrap_err();
        assert!(error.message().contains("rank 1 has another prompt"), "{error}");
    });
}

#[cfg(target_os = "linux")]
#[test]
fn each_rank_holds_about_its_share_of_smollm2() {
    const WHOLE_BYTES: f64 = 269e6;
    let field = |text: &str, name: &str| {
        text.split_once(name).unwrap().1.split_whitespace().next().unwrap().parse::<f64>().unwrap() * 1024.0
    };
    // How much of the program's own file is resident depends on its build and on the page cache, not on the model.
    let bytes = |name: &str| {
        let [status, maps] =
            ["status", "smaps"].map(|file| std::fs::read_to_string(format!("/proc/self/{file}")).unwrap());
        let program = std::env::current_exe().unwrap();
        let own_pages = maps.split(program.to_str().unwrap()).skip(1).map(|mapping| field(mapping, "Rss:"));
        field(&status, name) - own_pages.sum::<f64>()
    };
    on_ranks(&[4], |world| {
        // Touching a byte maps all that the page cache holds in one piece with it, which can be megabytes. A file
        // that was written in small pieces is cached in them.
        let folder = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("shared-smollm2");
        if world.rank() == 0 {
            let files = tallow_io::ModelSource::from(SMOLLM2).open().unwrap();
            std::fs::create_dir_all(&folder).unwrap();
            for name in ["config.json", "model.safetensors"] {
                let mut copy = std::fs::File::create(folder.join(name)).unwrap();
                files
                    .get(name)
                    .unwrap()
                    .chunks(8192)
                    .for_each(|piece| std::io::Write::write_all(&mut copy, piece).unwrap());
            }
        }
        world.agree(Ok(())).unwrap();
        // This forgets the peak so far.
        std::fs::write("/proc/self/clear_refs", "5").unwrap();
        let before = bytes("VmRSS:");
        let decoder = Decoder::load_with(folder.as_path(), &DecoderOptions::new().sharded(world)).unwrap();
        let held = 2.0 * decoder.element_count().unwrap() as f64 / WHOLE_BYTES;
        assert!((0.2..0.28).contains(&held), "this rank holds {held} of the weights");
        let runner = DecoderRunner::new(decoder);
        for _ in 0..3 {
            drop(runner.feed(vec![runner.new_cache(DType::F32)], &[&[5]]).unwrap());
        }
        if world.rank() == 0 {
            std::fs::remove_dir_all(folder).unwrap();
        }
        // The plan counts too.
        let peak = (bytes("VmHWM:") - before) / WHOLE_BYTES;
        assert!(peak < 0.4, "this rank has had {peak} of the weights' size in memory");
    });
}
