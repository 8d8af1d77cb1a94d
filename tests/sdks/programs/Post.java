import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;

/** Posts each body to a URL with Java's default client, and prints the answers. */
public class Post {
  public static void main(String[] args) throws Exception {
    var client = HttpClient.newHttpClient();
    for (int at = 1; at < args.length; at++) {
      var request =
          HttpRequest.newBuilder(URI.create(args[0]))
              .header("Content-Type", "application/json")
              .POST(HttpRequest.BodyPublishers.ofString(args[at]))
              .build();
      System.out.print(client.send(request, HttpResponse.BodyHandlers.ofString()).body());
    }
  }
}
