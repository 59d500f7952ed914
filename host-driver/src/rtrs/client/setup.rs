//! Sets up a path: one connection after another, and then the exchange that lends the chunks.

use std::net::SocketAddrV4;
use std::time::Duration;

use ferronic_bindings::wire::rtrs::{
    self, Addressing, ConnectRequest, ConnectResponse, Descriptor, InfoRequest, InfoResponse,
    KeyResponse, Kind,
};
use ferronic_bindings::wire::terminate;
use zerocopy::{FromBytes, IntoBytes};

use super::ClientOptions;
use super::path::Path;
use crate::channel::{Channel, Data, EXPECTED, Queues, Span, Work};
use crate::rtrs::{HEADER_BYTES, QUEUE_DEPTH, SETUP_TIMEOUT, without_reads};
use crate::{
    Access, ConnectOptions, ConnectionManager, Error, Key, MemoryRegion, ProtectionDomain,
    RemoteBuffer, Result,
};

/// More connections than chunks would never be busy at once.
const MAX_IO_CONNECTIONS: usize = QUEUE_DEPTH as usize;

pub struct Setup {
    manager: ConnectionManager,
    pd: ProtectionDomain,
    server: SocketAddrV4,
    options: ConnectOptions,
    connect_data: ConnectRequest,
    info_request: InfoRequest,
    channels: Vec<Channel>,
    asked: Option<Asked>,
}

/// The request for the chunks is on its way.
struct Asked {
    terms: Terms,
    response: MemoryRegion,
    deadline: Duration,
}

/// What the server offers in its acceptance.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    pub queue_depth: u16,
    pub max_io_size: usize,
    pub max_header_size: usize,
    pub addressing: Addressing,
    pub new_keys: bool,
}

impl Setup {
    pub fn new(
        manager: &ConnectionManager,
        pd: &ProtectionDomain,
        server: SocketAddrV4,
        options: &ClientOptions,
        name: &str,
        session: [u8; 16],
        path: [u8; 16],
    ) -> Result<Self> {
        let count = options.io_connections;
        if !(1..=MAX_IO_CONNECTIONS).contains(&count) {
            return Err(Error::Invalid(format!(
                "an RTRS path has 1 to {MAX_IO_CONNECTIONS} I/O connections, not {count}"
            )));
        }
        let field = terminate(name.as_bytes()).filter(|_| !name.contains(['/', '.']));
        let name = field.filter(|_| !name.is_empty()).ok_or_else(|| {
            Error::Invalid(format!(
                "{name:?} cannot name an RTRS session: use 1 to 254 bytes, without `/` or `.`"
            ))
        })?;
        let mut setup = Self {
            manager: manager.clone(),
            pd: pd.clone(),
            server,
            options: without_reads(options.connect),
            connect_data: ConnectRequest {
                magic: rtrs::MAGIC.into(),
                version: rtrs::VERSION.into(),
                connections: (1 + count as u16).into(),
                reconnects: 1.into(),
                path,
                session,
                flags: rtrs::FIRST_CONNECTION,
                ..ConnectRequest::default()
            },
            info_request: InfoRequest {
                kind: Kind::InfoRequest.field(),
                name,
                ..Default::default()
            },
            channels: Vec::new(),
            asked: None,
        };
        setup.connect_next()?;
        Ok(setup)
    }

    /// Gives the path once it is ready. Nothing is left here then.
    pub fn poll(&mut self, now: Duration) -> Result<Option<Path>> {
        let Some(asked) = &self.asked else {
            if self.all_established()? {
                if self.channels.len() < self.connect_data.connections.get().into() {
                    self.connect_next()?;
                } else {
                    self.ask(now)?;
                }
            }
            return Ok(None);
        };
        match self.channels[0].next()? {
            Some(receive) if receive.id == EXPECTED => {
                let length = receive.length.min(asked.response.len());
                let chunks = asked.terms.chunks(&asked.response.to_vec(..length));
                let chunks = chunks.map_err(|problem| Error::protocol(self.server, problem))?;
                let channels = std::mem::take(&mut self.channels);
                Path::new(&self.pd, channels, asked.terms, chunks, now).map(Some)
            }
            _ if now >= asked.deadline => {
                Err(Error::timeout("the server to list its buffers", SETUP_TIMEOUT))
            }
            _ => Ok(None),
        }
    }

    /// Until then, the connection manager keeps the time.
    pub fn deadline(&self) -> Duration {
        self.asked.as_ref().map_or(Duration::MAX, |asked| asked.deadline)
    }

    fn all_established(&self) -> Result<bool> {
        self.channels.iter().try_fold(true, |all, one| Ok(one.connection.established()? && all))
    }

    fn connect_next(&mut self) -> Result<()> {
        let queues = Queues::new(&self.pd, size_of::<KeyResponse>(), Access::REMOTE_WRITE)?;
        self.connect_data.connection.set(self.channels.len() as u16);
        let data = self.connect_data.as_bytes();
        let connection = self.manager.connect(&queues.qp, self.server, &self.options, data)?;
        self.channels.push(Channel::new(queues, connection));
        Ok(())
    }

    fn ask(&mut self, now: Duration) -> Result<()> {
        let first = &mut self.channels[0];
        let terms = Terms::parse(&first.connection.private_data())
            .map_err(|problem| Error::protocol(self.server, problem))?;
        let descriptors = usize::from(terms.queue_depth) * size_of::<Descriptor>();
        let response =
            self.pd.alloc_region(size_of::<InfoResponse>() + descriptors, Access::LOCAL_WRITE)?;
        first.queues.expect(&response)?;

        let request = self.pd.alloc_region(size_of::<InfoRequest>(), Access::NONE)?;
        request.write(0, self.info_request.as_bytes());
        let data = Data::One(Span::new(&request, 0..request.len()));
        first.push(Work::Send { data, immediate: None });
        Channel::flush_all(&mut self.channels)?;
        self.asked = Some(Asked { terms, response, deadline: now + SETUP_TIMEOUT });
        Ok(())
    }
}

impl Terms {
    fn parse(private_data: &[u8]) -> Result<Self, &'static str> {
        let response = ConnectResponse::read_from_prefix(private_data).ok().map(|(first, _)| first);
        let response = response.filter(|r| r.magic == rtrs::MAGIC).ok_or("is no RTRS server")?;
        if response.version.get() >> 8 != rtrs::VERSION >> 8 {
            return Err("speaks another major version of RTRS than 2");
        }
        if response.errno != 0 {
            return Err("accepted the connection with an error");
        }
        let (io, header) = (response.max_io_size.get(), response.max_header_size.get());
        let queue_depth = response.queue_depth.get();
        let addressing = Addressing::new(queue_depth, u64::from(io) + u64::from(header));
        Ok(Self {
            queue_depth,
            max_io_size: io as usize,
            max_header_size: header as usize,
            addressing: (addressing.filter(|_| io > 0 && header > 0))
                .ok_or("offers an impossible number or size of buffers")?,
            new_keys: response.flags.get() & rtrs::NEW_KEY != 0,
        })
    }

    /// The longest message and header that a request may have.
    pub fn header_room(&self) -> usize {
        self.max_header_size.min(HEADER_BYTES)
    }

    /// Cuts the descriptors of an info response into as many chunks as we will use.
    fn chunks(&self, response: &[u8]) -> Result<Vec<RemoteBuffer>, &'static str> {
        const MALFORMED: &str = "sent a malformed list of buffers";
        let (header, rest) = InfoResponse::read_from_prefix(response).map_err(|_| MALFORMED)?;
        let (descriptors, _) =
            <[Descriptor]>::ref_from_prefix_with_elems(rest, header.count.get().into())
                .map_err(|_| MALFORMED)?;
        if Kind::of(response) != Some(Kind::InfoResponse) {
            return Err(MALFORMED);
        }
        let size = (self.max_io_size + self.max_header_size) as u64;
        let cut = |descriptor: &Descriptor| {
            let (address, key) = (descriptor.address.get(), Key::new(descriptor.key.get()));
            (0..u64::from(descriptor.length.get()) / size)
                .map(move |index| RemoteBuffer { address, key }.offset(index * size))
        };
        let wanted = usize::from(self.queue_depth.min(QUEUE_DEPTH));
        let chunks: Vec<_> = descriptors.iter().flat_map(cut).take(wanted).collect();
        if chunks.len() == wanted { Ok(chunks) } else { Err("lent fewer buffers than it offered") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offer(queue_depth: u16, io: u32, header: u32) -> ConnectResponse {
        ConnectResponse {
            magic: rtrs::MAGIC.into(),
            version: 0x0207.into(),
            queue_depth: queue_depth.into(),
            max_io_size: io.into(),
            max_header_size: header.into(),
            ..ConnectResponse::default()
        }
    }

    #[test]
    fn senseless_offers_are_refused() {
        let good = offer(512, 126_976, 4096);
        assert!(Terms::parse(good.as_bytes()).is_ok());
        for bad in [
            ConnectResponse::default(),
            ConnectResponse { version: 0x0300.into(), ..good },
            ConnectResponse { errno: (-12).into(), ..good },
            offer(0, 4096, 4096),
            offer(1, 0, 0),
            offer(1, u32::MAX, u32::MAX),
            offer(4096, 126_976, 4096),
        ] {
            assert!(Terms::parse(bad.as_bytes()).is_err(), "{bad:?}");
        }
    }

    #[test]
    fn descriptors_are_cut_into_chunks_in_order() {
        let terms = Terms::parse(offer(3, 4096, 4096).as_bytes()).unwrap();
        let descriptors =
            [(0x10_000, 7, 16384), (0x90_000, 8, 8192)].map(|(address, key, length)| Descriptor {
                address: address.into(),
                key: key.into(),
                length: length.into(),
            });
        let response = |kind: Kind, count: u16| {
            let header = InfoResponse { kind: kind.field(), count: count.into(), reserved: [0; 4] };
            [header.as_bytes(), descriptors.as_bytes()].concat()
        };
        let chunks = terms.chunks(&response(Kind::InfoResponse, 2)).unwrap();
        let chunks: Vec<_> = chunks.iter().map(|chunk| (chunk.address, chunk.key.get())).collect();
        assert_eq!(chunks, [(0x10_000, 7), (0x12_000, 7), (0x90_000, 8)]);
        for (kind, count) in [(Kind::InfoResponse, 1), (Kind::InfoResponse, 3), (Kind::Read, 2)] {
            assert!(terms.chunks(&response(kind, count)).is_err());
        }
        assert!(terms.chunks(&[]).is_err());
    }
}
