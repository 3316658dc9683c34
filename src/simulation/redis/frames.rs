//! As much of Redis's protocol as it takes to pass messages on whole. The redis crate parses only
//! from a blocking reader, and cannot write a reply back.

pub const NULL: &[u8] = b"_\r\n";

/// The line at the start, without its type and its end, and the number of bytes that it takes.
fn first_line(bytes: &[u8]) -> Option<(&[u8], usize)> {
    let end = bytes.iter().position(|byte| *byte == b'\n')?;
    Some((&bytes[1..end - 1], end + 1))
}

fn number(line: &[u8]) -> usize {
    str::from_utf8(line).unwrap().parse().unwrap()
}

/// The length of the first message, if all of it is here.
pub fn length_of_first(bytes: &[u8]) -> Option<usize> {
    let (line, mut length) = first_line(bytes)?;
    let parts = match bytes[0] {
        b'$' | b'=' | b'!' => {
            length += number(line) + 2;
            return (length <= bytes.len()).then_some(length);
        }
        b'*' | b'~' | b'>' => number(line),
        b'%' => number(line) * 2,
        _ => 0,
    };
    for _ in 0..parts {
        length += length_of_first(&bytes[length..])?;
    }
    Some(length)
}

/// What a whole string holds. It is empty for a message of one line, such as an error.
pub fn text(string: &[u8]) -> &[u8] {
    let (_, header) = first_line(string).unwrap();
    string[header..].trim_ascii_end()
}

/// The strings of a whole list, such as a command.
pub fn words(list: &[u8]) -> Vec<&[u8]> {
    let (count, mut at) = first_line(list).unwrap();
    let next_word = |_| {
        let (length, header) = first_line(&list[at..]).unwrap();
        let word = &list[at + header..][..number(length)];
        at += header + word.len() + 2;
        word
    };
    (0..number(count)).map(next_word).collect()
}

pub fn list(words: &[&[u8]]) -> Vec<u8> {
    if words.is_empty() {
        return b"*0\r\n".into();
    }
    redis::Cmd::new().arg(words).get_packed_command()
}

pub fn string(text: &str) -> Vec<u8> {
    format!("${}\r\n{text}\r\n", text.len()).into()
}
