//! Every integration test, in one binary so that it is linked once.

mod exec;

mod intercept;

mod ownership;

mod sql;

mod gate;

mod stores;

mod support;
