//! The encodings that text files come in.

#[derive(Clone, Copy, PartialEq)]
pub enum Encoding {
    Utf8,
    Utf16Le,
    Utf16Be,
}

impl Encoding {
    /// By the byte-order mark or, without one, by the zero high bytes that UTF-16 gives Latin letters.
    pub fn detect(start: &[u8]) -> Self {
        let pairs = start.as_chunks::<2>().0;
        let mostly_zero = |side: usize| 2 * pairs.iter().filter(|pair| pair[side] == 0).count() > pairs.len();
        match start {
            [0xff, 0xfe, ..] => Self::Utf16Le,
            [0xfe, 0xff, ..] => Self::Utf16Be,
            _ if mostly_zero(1) => Self::Utf16Le,
            _ if mostly_zero(0) => Self::Utf16Be,
            _ => Self::Utf8,
        }
    }

    pub fn unit_len(self) -> usize {
        if self == Self::Utf8 { 1 } else { 2 }
    }

    pub fn unit(self, bytes: &[u8]) -> u16 {
        match self {
            Self::Utf8 => bytes[0].into(),
            Self::Utf16Le => u16::from_le_bytes([bytes[0], bytes[1]]),
            Self::Utf16Be => u16::from_be_bytes([bytes[0], bytes[1]]),
        }
    }

    pub fn decode(self, bytes: &[u8]) -> Result<String, String> {
        let text = if self == Self::Utf8 {
            let not_utf8 = |at: usize| format!("byte 0x{:02X} isn't valid UTF-8", bytes[at]);
            str::from_utf8(bytes).map_err(|cause| not_utf8(cause.valid_up_to()))?.to_owned()
        } else {
            let units: Vec<u16> = bytes.chunks_exact(2).map(|pair| self.unit(pair)).collect();
            let text = String::from_utf16(&units).ok().filter(|_| bytes.len().is_multiple_of(2));
            text.ok_or("half of a UTF-16 character is missing")?
        };
        if text.contains('\0') {
            return Err("a NUL character, so this is binary data or another encoding".into());
        }
        Ok(text)
    }
}
