//! The tokens by which Whisper is told its task, and tells of languages, times and silence.

use serde::Deserialize;
use tallow_core::Result;
use tallow_io::ModelFiles;

use crate::errors::{damaged, invalid};
use crate::{Tokenizer, json};

/// Only models with at least this many tokens were trained on more than English.
const MULTILINGUAL_SIZE: usize = 51_865;

/// Each language's code and English names.
const NAMES: &str = "af afrikaans,am amharic,ar arabic,as assamese,az azerbaijani,ba bashkir,be belarusian,\
    bg bulgarian,bn bengali,bo tibetan,br breton,bs bosnian,ca catalan,cs czech,cy welsh,da danish,de german,\
    el greek,en english,es spanish,et estonian,eu basque,fa persian farsi,fi finnish,fo faroese,fr french,\
    gl galician,gu gujarati,ha hausa,haw hawaiian,he hebrew,hi hindi,hr croatian,ht haitian,hu hungarian,\
    hy armenian,id indonesian,is icelandic,it italian,ja japanese,jw jv javanese,ka georgian,kk kazakh,km khmer,\
    kn kannada,ko korean,la latin,lb luxembourgish,ln lingala,lo lao,lt lithuanian,lv latvian,mg malagasy,\
    mi maori,mk macedonian,ml malayalam,mn mongolian,mr marathi,ms malay,mt maltese,my burmese myanmar,ne nepali,\
    nl dutch,nn nynorsk,no nb norwegian,oc occitan,pa punjabi,pl polish,ps pashto,pt portuguese,ro romanian,\
    ru russian,sa sanskrit,sd sindhi,si sinhala,sk slovak,sl slovenian,sn shona,so somali,sq albanian,sr serbian,\
    su sundanese,sv swedish,sw swahili,ta tamil,te telugu,tg tajik,th thai,tk turkmen,tl tagalog filipino,\
    tr turkish,tt tatar,uk ukrainian,ur urdu,uz uzbek,vi vietnamese,yi yiddish,yo yoruba,yue cantonese,\
    zh chinese mandarin";

/// Text tokens come first, then `end`, then the others that are named here, and last the timestamps.
pub(super) struct Vocabulary {
    pub size: usize,
    pub end: u32,
    pub start: u32,
    pub translate: u32,
    pub transcribe: u32,
    pub no_speech: u32,
    pub no_timestamps: u32,
    pub first_timestamp: u32,
    /// Empty for a model that knows only English.
    pub languages: Vec<Language>,
    pub suppressed: Suppressed,
}

pub(super) struct Language {
    pub code: String,
    pub token: u32,
}

/// Tokens that are never chosen, such as those of sound effects, and those that a text never starts with.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Suppressed {
    #[serde(rename = "suppress_tokens")]
    pub always: Option<Vec<usize>>,
    #[serde(rename = "begin_suppress_tokens")]
    pub at_first: Option<Vec<usize>>,
}

impl Vocabulary {
    pub fn read(files: &ModelFiles, tokenizer: &Tokenizer, size: usize) -> Result<Self> {
        let id = |name: &str| {
            let id = tokenizer.id(&format!("<|{name}|>")).filter(|&id| id as usize + 1 < size);
            id.ok_or_else(|| damaged(files, format!("the model has no token <|{name}|>")))
        };
        let (end, start, translate) = (id("endoftext")?, id("startoftranscript")?, id("translate")?);
        let no_timestamps = id("notimestamps")?;
        if !(0 < end && end < no_timestamps) {
            return Err(damaged(files, "the tokenizer's special tokens aren't in Whisper's order"));
        }
        let language = |token| {
            let code = tokenizer.token(token)?.strip_prefix("<|")?.strip_suffix("|>")?.to_owned();
            Some(Language { code, token })
        };
        let settings = files.find("generation_config.json")?.map_or_else(|| files.get("config.json"), Ok)?;
        Ok(Self {
            size,
            end,
            start,
            translate,
            transcribe: id("transcribe")?,
            no_speech: id("nocaptions").or_else(|_| id("nospeech"))?,
            no_timestamps,
            first_timestamp: no_timestamps + 1,
            languages: (start + 1..translate)
                .filter(|_| size >= MULTILINGUAL_SIZE)
                .filter_map(language)
                .collect(),
            suppressed: json::parse(&settings)?,
        })
    }

    pub fn codes(&self) -> Vec<&str> {
        match &self.languages[..] {
            [] => vec!["en"],
            languages => languages.iter().map(|language| language.code.as_str()).collect(),
        }
    }

    /// The language that a user named. It is `None` for English on a model that knows no other.
    pub fn language(&self, name: &str) -> Result<Option<&Language>> {
        let lowered = name.trim().to_lowercase();
        let word = lowered.split(['-', '_', ' ']).next().unwrap_or_default();
        let names = NAMES.split(',').find(|names| names.split(' ').any(|known| known == word));
        let code = names.and_then(|names| names.split(' ').next()).unwrap_or(word);
        let mut codes = self.codes();
        if codes.contains(&code) {
            return Ok(self.languages.iter().find(|language| language.code == code));
        }
        codes.sort_unstable();
        let cause = format!("the model doesn't know the language {name:?}; it knows {}", codes.join(", "));
        Err(invalid(cause))
    }

    /// How many strides from the window's start `token` stands for, if it is a timestamp.
    pub fn time(&self, token: u32) -> Option<usize> {
        token.checked_sub(self.first_timestamp).map(|strides| strides as usize)
    }
}
