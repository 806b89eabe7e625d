//! Transcripts as text, subtitles or JSON.

use clap::ValueEnum;
use serde_json::{Value, json};
use tallow::models::{Segment, Transcript};

use crate::output::{Results, Stop};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Text,
    Srt,
    Vtt,
    Json,
}

/// Prints the transcripts of one file after another.
pub struct Printer {
    results: Results,
    format: Format,
    /// Whether each file's text has its name above it.
    has_headings: bool,
    files: usize,
    cues: usize,
}

impl Printer {
    pub fn new(format: Format, has_headings: bool) -> Self {
        Self { results: Results::new(), format, has_headings, files: 0, cues: 0 }
    }

    pub fn begin(&mut self, file: &str) -> Result<(), Stop> {
        if self.has_headings && self.format != Format::Json {
            let gap = if self.files > 0 && self.format == Format::Text { "\n" } else { "" };
            self.results.line(format_args!("{gap}==> {} <==", one_line(file)))?;
        }
        (self.files, self.cues) = (self.files + 1, 0);
        if self.format == Format::Vtt {
            self.results.line("WEBVTT\n")?;
        }
        self.results.flush()
    }

    pub fn segments(&mut self, segments: &[Segment]) -> Result<(), Stop> {
        for segment in segments {
            self.cues += 1;
            let (text, times) = (one_line(&segment.text), [segment.start, segment.end]);
            match self.format {
                Format::Text => self.results.line(text)?,
                Format::Srt => self.results.line(format_args!("{}\n{}", self.cues, srt_cue(times, &text)))?,
                Format::Vtt => self.results.line(vtt_cue(times, &text))?,
                Format::Json => {}
            }
        }
        self.results.flush()
    }

    pub fn end(&mut self, file: &str, transcript: &Transcript) -> Result<(), Stop> {
        if self.format == Format::Json {
            let Transcript { text, language, duration, segments, .. } = transcript;
            let segments: Vec<_> = segments.iter().map(segment_json).collect();
            self.results.json_line(
                &json!({"file": file, "language": language, "duration": duration, "text": text, "segments": segments}),
            )?;
        }
        self.results.flush()
    }
}

fn segment_json(segment: &Segment) -> Value {
    let timed = |start: f64, end: f64, text: &str| json!({"start": start, "end": end, "text": text});
    let mut object = timed(segment.start, segment.end, &segment.text);
    if !segment.words.is_empty() {
        object["words"] = segment.words.iter().map(|word| timed(word.start, word.end, &word.text)).collect();
    }
    object
}

/// An empty line would end a cue, and a terminal would obey other control characters.
fn one_line(text: &str) -> String {
    text.split(char::is_control).filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
}

/// SubRip has no escapes, so what players take for tags or times is replaced with characters that look like it.
fn srt_cue(times: [f64; 2], text: &str) -> String {
    let text =
        text.replace("-->", "→").replace('<', "‹").replace('>', "›").replace('{', "｛").replace('}', "｝");
    format!("{}\n{text}\n", span(times, ','))
}

fn vtt_cue(times: [f64; 2], text: &str) -> String {
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    format!("{}\n{text}\n", span(times, '.'))
}

fn span(times: [f64; 2], point: char) -> String {
    let clock = |seconds: f64| {
        let ms = (seconds * 1e3).round() as u64;
        format!("{:02}:{:02}:{:02}{point}{:03}", ms / 3_600_000, ms / 60_000 % 60, ms / 1000 % 60, ms % 1000)
    };
    times.map(clock).join(" --> ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text_in_subtitles() {
        let (times, text) = ([59.9996, 3723.5], one_line("<i>a & b\n\n1 --> 2\u{1b}{\\an8}"));
        assert_eq!(srt_cue(times, &text), "00:01:00,000 --> 01:02:03,500\n‹i›a & b 1 → 2 ｛\\an8｝\n");
        assert_eq!(
            vtt_cue(times, &text),
            "00:01:00.000 --> 01:02:03.500\n&lt;i&gt;a &amp; b 1 --&gt; 2 {\\an8}\n"
        );
    }
}
