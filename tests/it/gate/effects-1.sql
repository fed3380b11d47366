-- A gate's record of effects in format 1. Later releases must read it, so never edit it.
-- Both are tenant t's `POST /log` with `Content-Type: text/plain` and the body `a`.
DROP TABLE effects;
DROP TABLE clock;
CREATE TABLE effects (
    id BLOB PRIMARY KEY, digest BLOB NOT NULL, at_ms INTEGER NOT NULL,
    status INTEGER, headers BLOB, body BLOB, trailers BLOB
);
CREATE INDEX effects_by_age ON effects (at_ms);
CREATE TABLE clock AS SELECT 5000 AS now_ms;
INSERT INTO effects VALUES (
    X'7b9d72a7e72141dd25d69cad422f048ec42e61e1802c314675d3a46fc8b646a3',
    X'7a702dd7a1d4fa8260868dda88267d0efa15bdda5e485ee425c0b887f09652f7',
    4000, 201, X'657461673a370a', X'6b657074', X'677270632d7374617475733a300a'
), (
    X'b73779d52ac61bdbbcea02b982480ba361b28c095416ab80cce172e1c4604fc8',
    X'7a702dd7a1d4fa8260868dda88267d0efa15bdda5e485ee425c0b887f09652f7',
    5000, NULL, NULL, NULL, NULL
);
PRAGMA user_version = 1;
