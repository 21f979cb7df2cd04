//! PMI-1, the line protocol of MPICH's launcher: enough of it to pass one value from rank 0 to all.

use std::io::{self, BufRead, BufReader, Read, Write};

const KEY: &str = "allfold-store";
const MAX_LINE: u64 = 4096;

/// Returns the `value` that one rank gives. It must hold no space or `=`.
///
/// The launcher closes the channel afterwards, so this works once in a process's life.
pub(super) fn broadcast(channel: impl Read + Write, value: Option<&str>) -> io::Result<String> {
    let mut channel = BufReader::new(channel);
    let mut ask = |request: String, answer| exchange(&mut channel, &request, answer);
    ask("cmd=init pmi_version=1 pmi_subversion=1".to_owned(), "response_to_init")?;
    let reply = ask("cmd=get_my_kvsname".to_owned(), "my_kvsname")?;
    let space = field(&reply, "kvsname")?;
    if let Some(value) = value {
        ask(format!("cmd=put kvsname={space} key={KEY} value={value}"), "put_result")?;
    }
    ask("cmd=barrier_in".to_owned(), "barrier_out")?;
    let reply = ask(format!("cmd=get kvsname={space} key={KEY}"), "get_result")?;
    // The launcher takes an exit without this for a crash, and kills the job.
    ask("cmd=finalize".to_owned(), "finalize_ack")?;
    field(&reply, "value").map(str::to_owned)
}

fn exchange(
    channel: &mut BufReader<impl Read + Write>,
    request: &str,
    answer: &str,
) -> io::Result<String> {
    channel.get_mut().write_all(format!("{request}\n").as_bytes())?;
    let mut reply = String::new();
    if channel.take(MAX_LINE).read_line(&mut reply)? == 0 {
        return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the launcher hung up"));
    }
    if field(&reply, "cmd")? != answer || field(&reply, "rc").is_ok_and(|code| code != "0") {
        return Err(io::Error::other(format!("{request:?} was answered by {:?}", reply.trim())));
    }
    Ok(reply)
}

fn field<'a>(line: &'a str, name: &str) -> io::Result<&'a str> {
    (line.split_whitespace().find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')))
        .ok_or_else(|| io::Error::other(format!("the answer {:?} has no {name}", line.trim())))
}
