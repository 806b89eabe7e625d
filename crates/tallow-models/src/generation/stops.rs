//! Ending a text at a stop string, none of which may be seen on the way.

/// A growing text. Its end is held back while it could be the start of a stop string.
pub(super) struct Stops<'a> {
    stops: &'a [String],
    text: String,
    released: usize,
    /// No stop string can begin before this.
    settled: usize,
}

impl<'a> Stops<'a> {
    pub fn new(stops: &'a [String]) -> Self {
        Self { stops, text: String::new(), released: 0, settled: 0 }
    }

    /// Appends `piece`. If that completes a stop string, cuts the text before it and returns true.
    pub fn push(&mut self, piece: &str) -> bool {
        self.text.push_str(piece);
        let open = &self.text[self.settled..];
        if let Some(start) = self.stops.iter().filter_map(|stop| open.find(stop)).min() {
            self.text.truncate(self.settled + start);
            return true;
        }
        let may_stop = |&start: &usize| self.stops.iter().any(|stop| stop.starts_with(&open[start..]));
        self.settled += open.char_indices().map(|(start, _)| start).find(may_stop).unwrap_or(open.len());
        false
    }

    /// The text that is newly safe to show, which at the end is all that was held back.
    pub fn release(&mut self, has_ended: bool) -> &str {
        let end = if has_ended { self.text.len() } else { self.settled };
        &self.text[std::mem::replace(&mut self.released, end)..end]
    }

    /// All that was released.
    pub fn into_text(mut self) -> String {
        self.text.truncate(self.released);
        self.text
    }
}
