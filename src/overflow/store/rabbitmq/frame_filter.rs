//! A filter between the socket and lapin, which removes message properties that lapin cannot parse.
//!
//! A broker forwards properties that are not UTF-8, such as a binary correlation id or a header
//! name in Latin-1. lapin drops the connection when it reads one, and would receive the same
//! message again after every reconnection. So the filter strips such a message of all its
//! properties but its id.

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

/// The bytes that start every frame: its type, channel and size.
const FRAME_START: usize = 7;
/// The bytes of a content header before its properties: the class, weight and body size.
const HEADER_START: usize = 12;
const HAS_MESSAGE_ID: u16 = 1 << 7;

type Socket = AsyncTcpStream<<Tokio as Reactor>::TcpStream>;

/// A socket whose incoming frames are filtered. Writes pass through unchanged.
pub(super) struct FilteredSocket {
    socket: Socket,
    /// The start of a frame whose remaining bytes have not arrived.
    unfiltered: Vec<u8>,
    /// Whole frames that are ready for lapin to read.
    filtered: VecDeque<u8>,
}

impl FilteredSocket {
    pub(super) fn new(socket: Socket) -> Self {
        Self { socket, unfiltered: Vec::new(), filtered: VecDeque::new() }
    }

    fn filter_whole_frames(&mut self) {
        let mut rest = &self.unfiltered[..];
        while let Some(&[kind, _, _, size @ ..]) = rest.first_chunk::<FRAME_START>() {
            let length = match kind {
                FRAME_METHOD | FRAME_HEADER | FRAME_BODY | FRAME_HEARTBEAT => {
                    (u32::from_be_bytes(size) as usize).saturating_add(FRAME_START + 1)
                }
                // This is not AMQP. Pass it all on, so that lapin reports the error.
                _ => rest.len(),
            };
            let Some(frame) = rest.split_off(..length) else { break };
            self.filtered.extend(repaired(frame).as_deref().unwrap_or(frame));
        }
        self.unfiltered.drain(..self.unfiltered.len() - rest.len());
    }
}

/// If `frame` is a content header that lapin cannot parse, returns a replacement whose only
/// property is the id.
fn repaired(frame: &[u8]) -> Option<Vec<u8>> {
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

/// Finds the message id in the raw bytes of the properties.
fn message_id(properties: &[u8]) -> Option<&[u8]> {
    // For each property up to and including the id, the size of its length prefix. A 0 stands for a
    // property that has no prefix and is one byte long.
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

impl AsyncRead for FilteredSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        while self.filtered.is_empty() {
            let count = ready!(Pin::new(&mut self.socket).poll_read(cx, buffer))?;
            if count == 0 {
                break;
            }
            self.unfiltered.extend(&buffer[..count]);
            self.filter_whole_frames();
        }
        Poll::Ready(self.filtered.read(buffer))
    }
}

impl AsyncWrite for FilteredSocket {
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

/// Exists only to name the stream type, which lapin takes from its reactor. `Broker::connect`
/// supplies the stream itself, so the methods that would make one are unsupported.
#[derive(Clone, Debug)]
pub(super) struct FilteredReactor(pub(super) Tokio);

impl Reactor for FilteredReactor {
    type TcpStream = FilteredSocket;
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
        Err::<FilteredSocket, _>(io::ErrorKind::Unsupported.into())
    }

    fn tcp_connect_addr(
        &self,
        _: SocketAddr,
    ) -> impl Future<Output = io::Result<FilteredSocket>> + Send + 'static {
        std::future::ready(Err(io::ErrorKind::Unsupported.into()))
    }
}
