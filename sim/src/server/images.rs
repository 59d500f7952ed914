//! The images that a simulator's cards run, for tools that explain a crash by its source.

use std::fs;
use std::path::{Path, PathBuf};

use ferronic::Image;

use super::ServerError;
use crate::flash;

/// A copy of the image that a simulator was given, in its folder for as long as it runs.
pub struct PublishedImage(PathBuf);

impl PublishedImage {
    pub fn write(folder: &Path, image: &Image) -> Result<Self, ServerError> {
        let path = path_of(folder, image.build_id());
        let failed = |cause| ServerError::os(format!("write {}", path.display()), cause);
        fs::write(&path, image.to_bytes()).map_err(failed)?;
        Ok(Self(path))
    }
}

impl Drop for PublishedImage {
    fn drop(&mut self) {
        fs::remove_file(&self.0).ok();
    }
}

fn path_of(folder: &Path, build_id: u32) -> PathBuf {
    folder.join(format!(".running-{build_id:08x}.img"))
}

/// The image with this build ID, if the simulator at a card's socket was given it, or that card's flash holds it.
pub fn image_of(socket: &Path, build_id: u32) -> Option<Image> {
    let given = fs::read(path_of(socket.parent()?, build_id)).unwrap_or_default();
    let flash = fs::read(socket.with_extension("flash")).unwrap_or_default();
    flash::find_image(&flash, build_id).or_else(|| Image::parse(&given).ok())
}
