//! The examples in `--help`.

use clap::builder::Styles;

/// A section of command lines, to follow the options.
pub fn examples(lines: &[&str]) -> String {
    let heading = *Styles::default().get_header();
    format!("{heading}Examples:{heading:#}\n  {}", lines.join("\n  "))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use clap::{CommandFactory, Parser};

    use crate::Arguments;

    /// Parses each run of the program in a line for a shell, and gives the names of their commands.
    fn commands_in(line: &str) -> Vec<String> {
        let words = shlex::split(line).unwrap_or_else(|| panic!("a quote is open in: {line}"));
        let runs = words.split(|word| ["|", "&&", "&", ";"].contains(&word.as_str())).filter_map(arguments);
        let parse = |arguments: &[String]| {
            let arguments = arguments.iter().map(String::as_str);
            let arguments = arguments.take_while(|word| !["<", ">", ">>", "2>"].contains(word));
            if let Err(error) = Arguments::try_parse_from(["tallow"].into_iter().chain(arguments)) {
                assert!(!error.use_stderr(), "{line}\n{error}");
            }
        };
        runs.inspect(|arguments| parse(arguments)).map(|arguments| arguments[0].clone()).collect()
    }

    /// What the program is given, if these words run it: directly, under a launcher, or through cargo.
    fn arguments(words: &[String]) -> Option<&[String]> {
        let has = |name| words.iter().any(|word| word == name);
        let last_before = match (has("cargo"), has("run") && !has("--example")) {
            (false, _) => words.iter().position(|word| word == "tallow" || word.ends_with("/tallow")),
            (true, true) => words.iter().position(|word| word == "--"),
            (true, false) => None,
        };
        Some(&words[last_before? + 1..])
    }

    /// The lines that a page tells its reader to type.
    fn shell_lines(page: &str) -> Vec<String> {
        let (mut language, mut lines) = ("", Vec::new());
        for line in page.replace("\\\n", " ").lines() {
            match (line.strip_prefix("```"), language) {
                (Some(next), _) => {
                    language = ["sh", "console"].into_iter().find(|&it| it == next).unwrap_or("")
                }
                (None, "sh") => lines.push(line.to_owned()),
                (None, "console") => lines.extend(line.strip_prefix("$ ").map(str::to_owned)),
                _ => {}
            }
        }
        lines
    }

    #[test]
    fn every_command_has_examples_that_parse() {
        let mut program = Arguments::command();
        program.clone().debug_assert();
        let shown = |command: &mut clap::Command| {
            let help = command.render_help().to_string();
            let (_, examples) =
                help.split_once("Examples:\n").unwrap_or_else(|| panic!("no examples: {help}"));
            examples.lines().flat_map(commands_in).collect::<Vec<_>>()
        };
        for command in program.get_subcommands_mut() {
            assert!(shown(command).iter().any(|name| name == command.get_name()), "{}", command.get_name());
        }
        assert!(!shown(&mut program).is_empty());
    }

    #[test]
    fn the_manuals_command_lines_parse() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
        let pages = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
        let pages =
            pages.chain([root.join("README.md")]).filter(|path| path.extension() == Some("md".as_ref()));
        let lines = pages.flat_map(|page| shell_lines(&fs::read_to_string(page).unwrap()));
        let used: Vec<_> = lines.flat_map(|line| commands_in(&line)).collect();
        assert!(used.iter().any(|name| name == "embed") && used.iter().any(|name| name == "transcribe"));

        let overview = fs::read_to_string(root.join("docs/command-line.md")).unwrap();
        for command in Arguments::command().get_subcommands() {
            assert!(overview.contains(&format!("`{}`", command.get_name())), "{}", command.get_name());
        }
    }

    #[test]
    #[should_panic = "unexpected argument '--colour'"]
    fn a_wrong_option_is_noticed() {
        commands_in("cat texts.txt | tallow embed --colour > vectors.jsonl");
    }
}
