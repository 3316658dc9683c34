//! prost's codec with one more check. A metadata entry of a few bytes on the wire can take a
//! hundred in memory, so the entries are counted before they are decoded.

use std::{any::TypeId, marker::PhantomData};

use bytes::Buf;
use prost::{
    Message,
    encoding::{DecodeContext, decode_key, skip_field},
};
use tonic::{
    Status,
    codec::{BufferSettings, Codec, DecodeBuf, Decoder},
};
use tonic_prost::{ProstCodec, ProstDecoder, ProstEncoder};

use super::wire::ConfigureRequest;
use crate::domain::call::{self, MAX_METADATA_ENTRIES};

const SHARD_METADATA_FIELD: u32 = 7;

#[derive(Default)]
pub struct Checked<T, U>(PhantomData<(T, U)>);

pub struct CheckedDecoder<U>(ProstDecoder<U>);

impl<T: Message + Send + 'static, U: Message + Default + Send + 'static> Codec for Checked<T, U> {
    type Encode = T;
    type Decode = U;
    type Encoder = ProstEncoder<T>;
    type Decoder = CheckedDecoder<U>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstCodec::<T, U>::raw_encoder(BufferSettings::default())
    }

    fn decoder(&mut self) -> Self::Decoder {
        CheckedDecoder(ProstCodec::<T, U>::raw_decoder(BufferSettings::default()))
    }
}

impl<U: Message + Default + 'static> Decoder for CheckedDecoder<U> {
    type Item = U;
    type Error = Status;

    fn decode(&mut self, message: &mut DecodeBuf<'_>) -> Result<Option<U>, Status> {
        if TypeId::of::<U>() == TypeId::of::<ConfigureRequest>() {
            let entries = count_metadata(message.chunk());
            call::check_limit("shard_metadata", entries, MAX_METADATA_ENTRIES, "entries")
                .map_err(Status::invalid_argument)?;
        }
        self.0.decode(message)
    }
}

/// Counts as far as the message can be read. prost then reports what is wrong with the rest.
fn count_metadata(mut message: &[u8]) -> usize {
    let mut entries = 0;
    while let Ok((field, kind)) = decode_key(&mut message)
        && skip_field(kind, field, &mut message, DecodeContext::default()).is_ok()
    {
        if field == SHARD_METADATA_FIELD {
            entries += 1;
        }
    }
    entries
}
