//! Keeps from lapin the message properties that it cannot parse.
//!
//! A broker passes on a binary correlation id, or a header name in Latin-1. lapin drops the
//! connection at the sight of one, and would meet the same message after every reconnection. So
//! such a message loses its properties on the way in, all but its id.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use async_rs::Tokio;
use async_rs::traits::Reactor;
use futures_util::{AsyncRead, AsyncWrite, Stream};
use lapin::protocol::basic::parse_properties;
use lapin::protocol::constants::{
    FRAME_BODY, FRAME_END, FRAME_HEADER, FRAME_HEARTBEAT, FRAME_METHOD,
};
use lapin::tcp::AsyncTcpStream;

use super::message::id_of;

/// A frame's type, channel and size.
const FRAME_START: usize = 7;
/// A content header's class, weight and body size.
const HEADER_START: usize = 12;
const HAS_MESSAGE_ID: u16 = 1 << 7;

type Socket = AsyncTcpStream<<Tokio as Reactor>::TcpStream>;

pub(super) struct Screened {
    socket: Socket,
    /// The start of a frame, of which more is to come.
    unscreened: Vec<u8>,
    screened: VecDeque<u8>,
}

impl Screened {
    pub(super) fn new(socket: Socket) -> Self {
        Self { socket, unscreened: Vec::new(), screened: VecDeque::new() }
    }

    fn screen_whole_frames(&mut self) {
        let mut rest = &self.unscreened[..];
        while let Some(&[kind, _, _, size @ ..]) = rest.first_chunk::<FRAME_START>() {
            let length = match kind {
                FRAME_METHOD | FRAME_HEADER | FRAME_BODY | FRAME_HEARTBEAT => {
                    (u32::from_be_bytes(size) as usize).saturating_add(FRAME_START + 1)
                }
                // Not AMQP, which is for lapin to say.
                _ => rest.len(),
            };
            let Some(frame) = rest.split_off(..length) else { break };
            self.screened.extend(mended(frame).as_deref().unwrap_or(frame));
        }
        self.unscreened.drain(..self.unscreened.len() - rest.len());
    }
}

/// A replacement for `frame`, if it needs one.
fn mended(frame: &[u8]) -> Option<Vec<u8>> {
    let (start, rest) = frame.split_at_checked(FRAME_START + HEADER_START)?;
    let (_, properties) = rest.split_last()?;
    if start[0] != FRAME_HEADER || parse_properties(properties).is_ok() {
        return None;
    }
    let id = id_of(message_id(properties).unwrap_or_default()).to_string();
    let header =
        [&start[FRAME_START..], &HAS_MESSAGE_ID.to_be_bytes(), &[id.len() as u8], id.as_bytes()]
            .concat();
    Some([&start[..3], &(header.len() as u32).to_be_bytes(), &header, &[FRAME_END]].concat())
}

fn message_id(properties: &[u8]) -> Option<&[u8]> {
    // The properties up to the id, by the bytes of their lengths. Two have none, and are one byte.
    const LENGTH_BYTES: [usize; 9] = [1, 1, 4, 0, 0, 1, 1, 1, 1];
    let (flags, mut rest) = properties.split_first_chunk()?;
    let (flags, mut value) = (u16::from_be_bytes(*flags), None);
    for (length_bytes, bit) in LENGTH_BYTES.into_iter().zip((0..16).rev()) {
        value = None;
        if flags & 1 << bit != 0 {
            let length = rest
                .split_off(..length_bytes)?
                .iter()
                .fold(0, |sum, &byte| sum << 8 | usize::from(byte));
            value = Some(rest.split_off(..if length_bytes == 0 { 1 } else { length })?);
        }
    }
    value
}

impl AsyncRead for Screened {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        while self.screened.is_empty() {
            let count = ready!(Pin::new(&mut self.socket).poll_read(cx, buffer))?;
            if count == 0 {
                break;
            }
            self.unscreened.extend(&buffer[..count]);
            self.screen_whole_frames();
        }
        Poll::Ready(self.screened.read(buffer))
    }
}

impl AsyncWrite for Screened {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_close(cx)
    }
}

/// lapin takes the type of its stream from a reactor. It gets the stream itself from us.
#[derive(Clone, Debug)]
pub(super) struct ScreenedReactor(pub(super) Tokio);

impl Reactor for ScreenedReactor {
    type TcpStream = Screened;
    type Sleep = <Tokio as Reactor>::Sleep;

    fn sleep(&self, length: Duration) -> Self::Sleep {
        self.0.sleep(length)
    }

    fn interval(&self, period: Duration) -> impl Stream<Item = Instant> + Send + 'static {
        self.0.interval(period)
    }

    fn register<H: Read + Write + Send + 'static>(
        &self,
        _: H,
    ) -> io::Result<impl AsyncRead + AsyncWrite + Send + Unpin + 'static> {
        Err::<Screened, _>(io::ErrorKind::Unsupported.into())
    }

    fn tcp_connect_addr(
        &self,
        _: SocketAddr,
    ) -> impl Future<Output = io::Result<Screened>> + Send + 'static {
        std::future::ready(Err(io::ErrorKind::Unsupported.into()))
    }
}
