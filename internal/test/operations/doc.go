// Package operations tests the admin socket, the archive and the standby as an operator meets them: as
// processes of the real command, beside an application that is another. It has only tests.
//
// The archives are directories. With the tag s3, the same tests also run against a MinIO server that
// they start on loopback.
package operations
