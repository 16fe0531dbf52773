import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;

/** Posts numbered events to a URL with Java's default client, and fails unless all get 200. */
public final class Post {
  private Post() {}

  public static void main(String[] args) throws IOException, InterruptedException {
    HttpClient client = HttpClient.newHttpClient();
    URI url = URI.create(args[0]);
    int count = Integer.parseInt(args[1]);
    for (int number = 0; number < count; number++) {
      String json = "[{\"body\": \"event " + number + ";\"}]";
      HttpRequest request =
          HttpRequest.newBuilder(url).POST(HttpRequest.BodyPublishers.ofString(json)).build();
      int status = client.send(request, HttpResponse.BodyHandlers.discarding()).statusCode();
      if (status != 200) {
        throw new IOException("event " + number + " got " + status);
      }
    }
  }
}
