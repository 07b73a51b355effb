// store.js PORT: a key-value store over HTTP. It compresses on libuv's worker threads.

const http = require('http');
const zlib = require('zlib');

const records = new Map();

const server = http.createServer((request, response) => {
	const pieces = [];

	request.on('data', piece => pieces.push(piece));
	request.on('end', () => {
		if (request.method === 'GET') {
			response.setHeader('Content-Encoding', 'gzip');
			response.end(records.get(request.url));
			return;
		}
		zlib.gzip(Buffer.concat(pieces), (error, packed) => {
			if (error)
				throw error;
			records.set(request.url, packed);
			response.end();
		});
	});
});

server.listen(Number(process.argv[2]), '127.0.0.1');
process.on('SIGTERM', () => server.close());
