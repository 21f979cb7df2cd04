//! `allfold trace`.

mod chrome;
mod clocks;
mod exchanges;
mod job;
mod summary;
mod svg;
mod waits;

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use self::exchanges::Exchanges;
use self::job::Job;
use self::summary::Summary;
use crate::{Result, Status, output};

#[derive(clap::Args)]
pub struct Arguments {
    /// The directory that ALLFOLD_TRACE named, with the files of all hosts
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// Which of the directory's jobs to read, from 1 for the oldest. The default is the latest
    #[arg(long, value_name = "NUMBER")]
    job_number: Option<NonZeroUsize>,
    /// The most calls to read, at about 200 bytes of memory each. Each file gives its last ones
    #[arg(long, value_name = "COUNT", default_value = "10000000")]
    max_calls: NonZeroUsize,
    /// The most of those to put in trace.json, which keeps the last
    #[arg(long, value_name = "COUNT", default_value = "1000000")]
    max_events: NonZeroUsize,
}

pub fn main(
    Arguments { directory, job_number, max_calls, max_events }: &Arguments,
) -> Result<Status> {
    let mut jobs = Job::read_all(directory, max_calls.get())?;
    let (count, number) = (jobs.len(), job_number.map_or(jobs.len(), NonZeroUsize::get));
    if number > count {
        return Err(format!("there is no job {number}: {} has {count}", directory.display()).into());
    } else if count > 1 && job_number.is_none() {
        let name = directory.display();
        output::warn(format!(
            "{name} has {count} jobs, and this is the latest. --job-number picks another"
        ));
    }
    let mut job = jobs.swap_remove(number - 1);
    drop(jobs);
    job.warnings().into_iter().for_each(output::warn);

    let exchanges = Exchanges::of(&job);
    let moved = clocks::align(&mut job, &exchanges);
    let waits = waits::find(&job, &exchanges);
    let summary = Summary::new(&job, &exchanges, &waits, moved);
    output::print(&summary)?;

    let (json, picture) = (directory.join("trace.json"), directory.join("trace.svg"));
    write(&json, |file| chrome::write(file, &job, &waits, max_events.get()))?;
    write(&picture, |file| svg::write(file, &job, &waits, &summary))?;
    let part = match job.call_count() > max_events.get() {
        true => format!(", with the last {max_events} calls (see --max-events)"),
        false => String::new(),
    };
    output::print(format!(
        "\nwrote {}, and {} for Perfetto{part}",
        picture.display(),
        json.display()
    ))?;
    Ok(0)
}

fn write(path: &Path, fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) -> Result<()> {
    let written = File::create(path).map(BufWriter::new).and_then(|mut file| {
        fill(&mut file)?;
        file.flush()
    });
    Ok(written.map_err(|error| format!("could not write {}: {error}", path.display()))?)
}
