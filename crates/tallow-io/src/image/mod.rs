//! Images: their pixels, and the files that hold them.

#[cfg(feature = "image")]
mod file;
#[cfg(feature = "image")]
mod formats;
#[cfg(feature = "image")]
mod orientation;

use std::fmt;

use tallow_core::{Error, ErrorKind, Result, Tensor};

/// An upright image of one pixel or more, with a byte each for red, green and blue.
///
/// ```
/// # use tallow_io::Image;
/// let image = Image::from_rgb(2, 1, vec![255, 0, 0, 0, 0, 255])?;
/// assert_eq!(image.to_tensor().shape()?, [1, 2, 3]);
/// # Ok::<(), tallow_core::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Image {
    width: usize,
    height: usize,
    rgb: Vec<u8>,
}

impl Image {
    /// An image of these pixels, in rows from the top, with three bytes for each.
    pub fn from_rgb(width: usize, height: usize, rgb: Vec<u8>) -> Result<Self> {
        if rgb.is_empty() || crate::parse::bytes_of(&[width, height], 3) != Some(rgb.len()) {
            let cause = format!("{} bytes aren't an RGB image of {width}×{height} pixels", rgb.len());
            return Err(Error::new(ErrorKind::InvalidInput, cause));
        }
        Ok(Self { width, height, rgb })
    }

    /// The number of pixels in a row.
    pub fn width(&self) -> usize {
        self.width
    }

    /// The number of rows.
    pub fn height(&self) -> usize {
        self.height
    }

    /// The pixels, as [`from_rgb`](Self::from_rgb) takes them.
    pub fn rgb(&self) -> &[u8] {
        &self.rgb
    }

    /// A copy of the pixels as `u8`, `[height, width, 3]`.
    pub fn to_tensor(&self) -> Tensor {
        Tensor::from_slice(&self.rgb, [self.height, self.width, 3])
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Image({}×{})", self.width, self.height)
    }
}
