//! The server and the session settings that decide what a statement's text means.

#[derive(Clone, Copy, Debug, Default)]
pub struct Dialect {
    pub is_mariadb: bool,
    pub folds_names: bool,
    pub sql_mode: u64,
    pub literals: Repertoire,
}

impl Dialect {
    const ANSI_QUOTES: u64 = 1 << 2;
    const ORACLE: u64 = 1 << 9;
    const MAXDB: u64 = 1 << 12;
    const NO_AUTO_VALUE_ON_ZERO: u64 = 1 << 19;
    const NO_BACKSLASH_ESCAPES: u64 = 1 << 20;
    const STRICT_TRANS_TABLES: u64 = 1 << 21;
    const STRICT_ALL_TABLES: u64 = 1 << 22;
    const PAD_CHAR_TO_FULL_LENGTH: u64 = 1 << 31;
    /// MariaDB's; MySQL uses the bit for another mode.
    const EMPTY_STRING_IS_NULL: u64 = 1 << 32;

    /// As it reads text under a `sql_mode` that is given by its names.
    #[must_use]
    pub fn under(self, sql_mode: &str) -> Self {
        let modes = [
            ("ANSI_QUOTES", Self::ANSI_QUOTES),
            ("NO_BACKSLASH_ESCAPES", Self::NO_BACKSLASH_ESCAPES),
            ("ORACLE", Self::ORACLE),
        ];
        let named = modes.into_iter().filter(|(name, _)| sql_mode.split(',').any(|it| it == *name));
        Self { sql_mode: named.map(|(_, bit)| bit).sum(), ..self }
    }

    pub(super) fn has_ansi_quotes(self) -> bool {
        self.sql_mode & Self::ANSI_QUOTES != 0
    }

    pub(super) fn has_escapes(self) -> bool {
        self.sql_mode & Self::NO_BACKSLASH_ESCAPES == 0
    }

    /// Whether a statement fails rather than give a row of such a table another value than it was meant to have.
    pub fn is_strict(self, is_transactional: bool) -> bool {
        self.sql_mode & (Self::STRICT_ALL_TABLES | if is_transactional { Self::STRICT_TRANS_TABLES } else { 0 }) != 0
    }

    /// Whether a 0 stays 0 in a column that becomes `AUTO_INCREMENT`.
    pub fn keeps_zeros(self) -> bool {
        self.sql_mode & Self::NO_AUTO_VALUE_ON_ZERO != 0
    }

    pub fn pads_chars(self) -> bool {
        self.sql_mode & Self::PAD_CHAR_TO_FULL_LENGTH != 0
    }

    pub(super) fn respells_types(self) -> bool {
        let own = if self.is_mariadb { Self::ORACLE | Self::EMPTY_STRING_IS_NULL } else { 0 };
        self.sql_mode & (Self::MAXDB | own) != 0
    }
}

/// The characters that a quoted text is sure to keep. The server converts it from the client's character set to the
/// connection's before it does anything else, and writes `?` for what that one lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Repertoire {
    Nothing,
    Ascii,
    Bmp,
    #[default]
    Unicode,
}

impl Repertoire {
    pub fn between(client: &str, connection: &str) -> Self {
        match (Self::of(client), Self::of(connection)) {
            (Self::Ascii, _) if client == connection => Self::Unicode,
            (Self::Ascii, connection) => connection,
            (client, connection) => client.min(connection),
        }
    }

    fn of(charset: &str) -> Self {
        match charset {
            "utf8mb4" => Self::Unicode,
            "utf8" | "utf8mb3" => Self::Bmp,
            // A column takes such a text's bytes as they are, or they are not ASCII's.
            "" | "binary" | "swe7" | "ucs2" | "utf16" | "utf16le" | "utf32" => Self::Nothing,
            _ => Self::Ascii,
        }
    }

    pub(super) fn holds(self, text: &str) -> bool {
        match self {
            Self::Nothing => text.is_empty(),
            Self::Ascii => text.is_ascii(),
            Self::Bmp => text.chars().all(|character| character.len_utf16() == 1),
            Self::Unicode => true,
        }
    }
}
