# store.pl PORT: a key-value store over HTTP, in one select loop.

use strict;
use warnings;
use IO::Select;
use IO::Socket::INET;
use Storable qw(freeze thaw);

my $listener = IO::Socket::INET->new(LocalAddr => "127.0.0.1:$ARGV[0]", Listen => 16) or die $@;
my $sockets = IO::Select->new($listener);
my (%records, %input, $ending);
$SIG{TERM} = sub { $ending = 1 };

# Answers the client's request, if all of it has come.
sub serve {
	my ($client) = @_;
	my ($method, $key, $headers, $body) = $input{$client} =~ /^(\w+) (\S+)(.*?)\r\n\r\n(.*)/s
		or return;
	my %header = $headers =~ /^([\w-]+): ([^\r]*)/mg;
	return if length $body < ($header{'Content-Length'} // 0);

	delete $input{$client};
	$records{$key} = freeze({ value => $body, headers => \%header }) if $method eq 'PUT';
	my $value = $method eq 'GET' ? thaw($records{$key})->{value} : '';
	syswrite $client, "HTTP/1.1 200 OK\r\nContent-Length: ${\ length $value}\r\n\r\n$value";
}

until ($ending) {
	for my $socket ($sockets->can_read(0.05)) {
		if ($socket == $listener) {
			$sockets->add(scalar $listener->accept);
		} elsif (sysread $socket, my $bytes, 65536) {
			$input{$socket} .= $bytes;
			serve($socket);
		} else {
			$sockets->remove($socket);
		}
	}
}
