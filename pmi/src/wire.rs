//! PMI-1 on the wire: lines of `name=value` words, one of which is `cmd`.

use std::str::FromStr;

/// The longest line that is read, without its newline.
const MAX_LINE_BYTES: usize = 64 * 1024;

/// The longest value in weft's own extensions of the protocol.
pub const LONG_VALUE_BYTES: usize = 16 * 1024;

/// Bytes that are not PMI-1.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    /// A line has no end within the limit.
    #[error("a line is longer than {MAX_LINE_BYTES} bytes")]
    TooLong,
    /// A message lacks a field, or the field's value cannot be parsed.
    #[error("{line:?} has no good `{field}=`")]
    Field {
        /// The start of the message.
        line: String,
        /// The field's name.
        field: &'static str,
    },
}

/// One request or reply.
#[derive(Debug)]
pub struct PmiMessage(String);

impl PmiMessage {
    /// The value of the first field called `name`.
    pub fn find(&self, name: &str) -> Option<&str> {
        self.0.split_ascii_whitespace().find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
    }

    /// The value of a field that must be there.
    pub fn field<T: FromStr>(&self, name: &'static str) -> Result<T, Malformed> {
        self.find(name).and_then(|value| value.parse().ok()).ok_or_else(|| self.lacks(name))
    }

    /// The error for a message whose `field` is missing or wrong.
    pub fn lacks(&self, field: &'static str) -> Malformed {
        Malformed::Field { line: self.0.chars().take(80).collect(), field }
    }

    /// Why a reply is a refusal, if it is one. Hydra leaves `rc` out of some good replies.
    pub fn refusal(&self) -> Option<String> {
        let code = self.find("rc").filter(|&code| code != "0")?;
        Some(self.find("msg").map_or_else(|| format!("code {code}"), |why| why.replace('_', " ")))
    }
}

/// Cuts a stream into messages.
#[derive(Default)]
pub struct Decoder {
    pending: Vec<u8>,
}

impl Decoder {
    /// Appends the next bytes of the stream.
    pub fn feed(&mut self, bytes: &[u8]) {
        self.pending.extend_from_slice(bytes);
    }

    /// The next whole message, if one has arrived.
    pub fn pop(&mut self) -> Result<Option<PmiMessage>, Malformed> {
        let end = self.pending.iter().position(|&byte| byte == b'\n');
        if end.unwrap_or(self.pending.len()) > MAX_LINE_BYTES {
            return Err(Malformed::TooLong);
        }
        Ok(end.map(|end| {
            let message = PmiMessage(String::from_utf8_lossy(&self.pending[..end]).into_owned());
            self.pending.drain(..=end);
            message
        }))
    }
}

#[cfg(test)]
mod tests {
    use weft_transport::sim::seeds;

    use super::*;

    fn decode_in_pieces(mut stream: &[u8], random: &mut fastrand::Rng) -> Vec<PmiMessage> {
        let (mut decoder, mut messages) = (Decoder::default(), Vec::new());
        while !stream.is_empty() {
            decoder.feed(stream.split_off(..random.usize(1..=stream.len())).unwrap());
            messages.extend(std::iter::from_fn(|| decoder.pop().unwrap()));
        }
        messages
    }

    #[test]
    fn fields_are_found_by_their_whole_name() {
        let message = PmiMessage("cmd=put  keylen=3 stray key=a=b value= \r".into());
        assert_eq!(message.find("key"), Some("a=b"));
        assert_eq!(message.find("value"), Some(""));
        assert_eq!(message.find("stray"), None);
        assert_eq!(message.field("keylen"), Ok(3));
        assert!(message.field::<u32>("key").is_err());
    }

    #[test]
    fn only_a_nonzero_rc_is_a_refusal() {
        let refusal = |line: &str| PmiMessage(line.into()).refusal();
        assert_eq!(refusal("cmd=barrier_out"), None);
        assert_eq!(refusal("cmd=put_result rc=0 msg=success"), None);
        assert_eq!(refusal("cmd=get_result rc=1").unwrap(), "code 1");
        assert_eq!(refusal("cmd=get_result rc=-1 msg=not_found").unwrap(), "not found");
    }

    #[test]
    fn messages_survive_any_cutting_of_the_stream() {
        for seed in seeds(500) {
            let mut random = fastrand::Rng::with_seed(seed);
            let sent: Vec<u64> = (0..random.usize(1..20)).map(|_| random.u64(..)).collect();
            let stream: String = sent.iter().map(|n| format!("cmd=put value={n}\n")).collect();
            let messages = decode_in_pieces(stream.as_bytes(), &mut random);
            let got: Vec<u64> = messages.iter().map(|each| each.field("value").unwrap()).collect();
            assert_eq!(got, sent, "seed {seed}");
        }
    }

    #[test]
    fn garbage_is_cut_at_newlines_and_holds_no_command() {
        for seed in seeds(500) {
            let mut random = fastrand::Rng::with_seed(seed);
            let stream: Vec<u8> = (0..2000).map(|_| random.u8(..)).collect();
            let messages = decode_in_pieces(&stream, &mut random);
            assert_eq!(messages.len(), stream.split(|&b| b == b'\n').count() - 1, "seed {seed}");
            assert!(
                messages.iter().all(|each| each.field::<String>("cmd").is_err()),
                "seed {seed}"
            );
        }
    }

    #[test]
    fn endless_line_is_refused_at_the_limit() {
        let mut decoder = Decoder::default();
        decoder.feed(&[b'x'; MAX_LINE_BYTES]);
        assert!(decoder.pop().unwrap().is_none());
        decoder.feed(b"x");
        assert_eq!(decoder.pop().unwrap_err(), Malformed::TooLong);
    }
}
