//! Audio features and Whisper. `scripts/fixtures/speech.py` makes the clips and the expected values.

mod features;
mod whisper;

use tallow_io::load_audio;

const RATE: u32 = 16_000;

/// The five clips of Debian's pocketsphinx-testdata.
fn librivox() -> [Vec<f32>; 5] {
    let stem = "/usr/share/pocketsphinx/test/data/librivox/sense_and_sensibility_01_austen_64kb";
    [870, 880, 890, 920, 930].map(|number| load_audio(format!("{stem}-0{number}.wav"), RATE).unwrap())
}
