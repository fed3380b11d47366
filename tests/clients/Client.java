import java.io.ByteArrayInputStream;
import java.net.InetSocketAddress;
import java.net.ProxySelector;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublisher;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse.BodyHandlers;
import java.util.List;
import java.util.TreeMap;

class Client {
  public static void main(String[] ways) throws Exception {
    for (var way : ways) {
      var parts = way.split(",");
      var builder = HttpClient.newBuilder().followRedirects(HttpClient.Redirect.NORMAL);
      if (parts.length > 1) {
        var proxy = URI.create("http://" + parts[1]);
        builder.proxy(ProxySelector.of(new InetSocketAddress(proxy.getHost(), proxy.getPort())));
      }
      var client = builder.build();
      var base = "http://" + parts[0];
      for (var path : List.of("/200?a=%2f+b", "/204", "/304", "/404", "/302")) {
        call(client, "GET", base + path, BodyPublishers.noBody());
      }
      call(client, "HEAD", base + "/200", BodyPublishers.noBody());
      call(client, "PUT", base + "/200", BodyPublishers.ofString("x".repeat(2_000_000)));
      var chunks = new ByteArrayInputStream("in chunks".getBytes());
      call(client, "POST", base + "/201", BodyPublishers.ofInputStream(() -> chunks));
      System.out.println();
    }
  }

  static void call(HttpClient client, String method, String url, BodyPublisher body)
      throws Exception {
    var request = HttpRequest.newBuilder(URI.create(url)).method(method, body);
    request.expectContinue(method.equals("PUT"));
    var answer = client.send(request.build(), BodyHandlers.ofString());
    var headers = new TreeMap<>(answer.headers().map());
    headers.remove("date");
    var text = answer.body();
    var start = text.substring(0, Math.min(40, text.length()));
    System.out.print(List.of(answer.statusCode(), headers, text.length(), start));
  }
}
