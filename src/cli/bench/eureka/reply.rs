//! Finds an HTTP reply in the bytes received so far, without copying a body of known length.

use std::mem::MaybeUninit;
use std::ops::Range;

use httparse::{ParserConfig, Response, Status};

const MAX_HEADERS: usize = 64;
const MAX_REPLY_BYTES: usize = 2 << 30;
const MALFORMED: &str = "the reply is not well-formed HTTP";

pub struct Reply<'a> {
    pub head: Head,
    pub body: &'a [u8],
    /// How many bytes of the input the reply took.
    pub length: usize,
}

#[derive(Clone, Copy)]
pub struct Head {
    pub status: u16,
    pub is_gzip: bool,
    /// Whether the server takes no more requests on this connection.
    pub closes: bool,
    framing: Framing,
}

#[derive(Clone, Copy)]
enum Framing {
    Length(usize),
    Chunked,
    UntilClose,
}

/// Remembers how far it has read, so that a large reply is scanned once.
#[derive(Default)]
pub struct Parser {
    head: Option<Head>,
    /// Where the body so far is in the input. Each chunk is moved down to join it.
    body: Range<usize>,
    scanned: usize,
}

impl Parser {
    /// `input` begins with the reply and grows from call to call, until the reply is returned.
    pub fn parse<'a>(
        &mut self,
        input: &'a mut [u8],
        has_ended: bool,
    ) -> Result<Option<Reply<'a>>, &'static str> {
        if input.len() >= MAX_REPLY_BYTES {
            return Err("the reply is too long");
        }
        if self.head.is_none() {
            let Some((head, length)) = parse_head(input)? else { return Ok(None) };
            *self = Self { head: Some(head), body: length..length, scanned: length };
        }
        let Some(mut head) = self.head else { return Ok(None) };
        let is_complete = match head.framing {
            Framing::Length(length) => self.take_body(input, length),
            Framing::UntilClose => has_ended && self.take_body(input, input.len() - self.scanned),
            Framing::Chunked => self.take_chunks(input)?,
        };
        if !is_complete {
            return Ok(None);
        }
        let Self { body, scanned: length, .. } = std::mem::take(self);
        head.closes |= has_ended;
        Ok(Some(Reply { head, body: &input[body], length }))
    }

    fn take_body(&mut self, input: &[u8], length: usize) -> bool {
        let is_complete = input.len() - self.scanned >= length;
        if is_complete {
            self.scanned += length;
            self.body.end = self.scanned;
        }
        is_complete
    }

    fn take_chunks(&mut self, input: &mut [u8]) -> Result<bool, &'static str> {
        loop {
            let rest = &input[self.scanned..];
            let Status::Complete((start, size)) =
                httparse::parse_chunk_size(rest).map_err(|_| MALFORMED)?
            else {
                return Ok(false);
            };
            let size = usize::try_from(size).map_err(|_| MALFORMED)?;
            match rest[start..].get(size..) {
                Some([b'\r', b'\n', ..]) => {}
                None | Some([] | [b'\r']) => return Ok(false),
                Some(_) => return Err(MALFORMED),
            }
            let start = self.scanned + start;
            input.copy_within(start..start + size, self.body.end);
            self.body.end += size;
            self.scanned = start + size + 2;
            if size == 0 {
                return Ok(true);
            }
        }
    }
}

fn parse_head(input: &[u8]) -> Result<Option<(Head, usize)>, &'static str> {
    let mut headers = [const { MaybeUninit::uninit() }; MAX_HEADERS];
    let (mut response, parser) = (Response::new(&mut []), ParserConfig::default());
    let parsed = parser.parse_response_with_uninit_headers(&mut response, input, &mut headers);
    let Status::Complete(length) = parsed.map_err(|_| MALFORMED)? else { return Ok(None) };
    let value = |name: &str| {
        let header = response.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
        header.map(|header| header.value)
    };
    let has = |name, word: &[u8]| value(name).is_some_and(|text| text.eq_ignore_ascii_case(word));
    let status = response.code.ok_or(MALFORMED)?;
    let framing = match value("Content-Length") {
        _ if status == 204 => Framing::Length(0),
        _ if has("Transfer-Encoding", b"chunked") => Framing::Chunked,
        Some(digits) => Framing::Length(
            str::from_utf8(digits).ok().and_then(|text| text.parse().ok()).ok_or(MALFORMED)?,
        ),
        None => Framing::UntilClose,
    };
    let closes = has("Connection", b"close") || response.version == Some(0);
    Ok(Some((Head { status, is_gzip: has("Content-Encoding", b"gzip"), closes, framing }, length)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Feeds the reply a byte at a time.
    fn body_of(reply: &str) -> Result<Option<Vec<u8>>, &'static str> {
        let (mut parser, mut input) = (Parser::default(), Vec::new());
        for byte in reply.bytes() {
            input.push(byte);
            let has_ended = input.len() == reply.len();
            if let Some(parsed) = parser.parse(&mut input, has_ended)? {
                assert!(has_ended);
                return Ok(Some(parsed.body.to_vec()));
            }
        }
        Ok(None)
    }

    #[test]
    fn each_framing_gives_the_body() {
        for rest in [
            "content-length: 5\r\n\r\nhello",
            "Transfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n3\r\nllo\r\n0\r\n\r\n",
            "\r\nhello",
        ] {
            assert_eq!(body_of(&format!("HTTP/1.1 200 \r\n{rest}")), Ok(Some(b"hello".into())));
        }
        assert_eq!(body_of("HTTP/1.1 204 \r\n\r\n"), Ok(Some(Vec::new())));
    }

    #[test]
    fn a_bad_length_is_an_error_or_never_reached() {
        let chunked = "HTTP/1.1 200 \r\nTransfer-Encoding: chunked\r\n\r\n";
        assert_eq!(body_of("HTTP/1.1 200 \r\nContent-Length: -1\r\n\r\n"), Err(MALFORMED));
        assert_eq!(body_of(&format!("{chunked}1\r\nlong\r\n")), Err(MALFORMED));
        assert_eq!(body_of(&format!("{chunked}ffffffffffffffff\r\nx")), Ok(None));
    }
}
