//! `ferronic image`: writes a firmware image file.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Context;
use ferronic::Image;
use ferronic_bindings::host::image::MAX_SIZE;

#[derive(clap::Args)]
pub struct Arguments {
    /// The file to write
    output: PathBuf,
    /// Build the image from this ELF file, in place of the firmware that this program carries
    #[arg(long, value_name = "FILE")]
    elf: Option<PathBuf>,
}

pub fn run(Arguments { output, elf }: Arguments) -> anyhow::Result<()> {
    let image = match &elf {
        Some(path) => from_elf(path)?,
        None => ferronic_sim::firmware().clone(),
    };
    let name = output.display();
    fs::write(&output, image.to_bytes()).with_context(|| format!("cannot write {name}"))?;
    let (version, build, code) = (image.version(), image.build_id(), image.code().len());
    say!("{name}: firmware {version}, build {build:08x}, {code} bytes of code");
    Ok(())
}

fn from_elf(path: &Path) -> anyhow::Result<Image> {
    let elf = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Image::from_elf(&elf).with_context(|| path.display().to_string())
}

/// Reads the value of an `--image` flag, if there is one.
pub fn read_if_given(path: Option<&Path>) -> anyhow::Result<Option<Image>> {
    path.map(read).transpose()
}

/// Reads and checks an image file. A wrong file, however large, is refused after its start.
pub fn read(path: &Path) -> anyhow::Result<Image> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_SIZE as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    Image::parse(&bytes).with_context(|| path.display().to_string())
}
