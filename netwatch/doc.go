// Package netwatch is a trial's network: a namespace with no way out, in which
// every attempt to go online is read, recorded and refused.
//
// Make one [Authority] for a run. For each trial, [Open] a watch, start the
// jail in [Watch.NetNS] with [Watch.Env] and [Watch.Files], and point the agent
// at [Watch.URL]. When the jail has ended, [Watch.Close] returns what was seen.
//
// The caller must be root, if only in a user namespace, and its /proc must show
// the jail's processes. Nothing here dials out or resolves a name: the only
// bytes that leave the namespace are those given to the handlers in [Config].
package netwatch
