//! What was said, and when.

/// The text of a recording.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Transcript {
    /// All that was said. It is empty for a recording without speech.
    pub text: String,
    /// The code of the spoken language, such as `en`, unless nobody spoke or the model doesn't tell.
    pub language: Option<String>,
    /// The text in parts of a phrase or a few sentences, in order.
    pub segments: Vec<Segment>,
    /// The seconds of audio that were heard.
    pub duration: f64,
    /// Whether it was cancelled before the recording's end.
    pub cancelled: bool,
}

/// A phrase or a few sentences of a [`Transcript`].
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Segment {
    /// Seconds from the recording's start.
    pub start: f64,
    /// Seconds from the recording's start.
    pub end: f64,
    /// Never empty, and without spaces at its ends.
    pub text: String,
    /// The model's tokens for the text.
    pub tokens: Vec<u32>,
    /// Empty if the model doesn't time words, as Whisper doesn't.
    pub words: Vec<Word>,
}

/// A word of a [`Segment`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Word {
    /// Seconds from the recording's start.
    pub start: f64,
    /// Seconds from the recording's start.
    pub end: f64,
    /// The word, with its punctuation.
    pub text: String,
}

/// How far a transcription has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct TranscriptionProgress<'a> {
    /// The seconds of audio that are done.
    pub done: f64,
    /// The recording's seconds, if its file says.
    pub total: Option<f64>,
    /// The segments that are new since the last report. They won't change.
    pub segments: &'a [Segment],
}

impl Transcript {
    /// Adds the segments of a window that starts where the transcript ends, and gives those that had text.
    pub(crate) fn append(&mut self, segments: Vec<Segment>) -> &[Segment] {
        let (known, offset) = (self.segments.len(), self.duration);
        let shift = |time: &mut f64| *time = ((*time + offset) * 1e3).round() / 1e3;
        for mut segment in segments.into_iter().filter(|segment| !segment.text.trim().is_empty()) {
            let text = if self.text.is_empty() { segment.text.trim() } else { segment.text.trim_end() };
            self.text.push_str(text);
            segment.text = text.trim_start().to_owned();
            let times = segment.words.iter_mut().flat_map(|word| [&mut word.start, &mut word.end]);
            times.chain([&mut segment.start, &mut segment.end]).for_each(shift);
            self.segments.push(segment);
        }
        &self.segments[known..]
    }
}
